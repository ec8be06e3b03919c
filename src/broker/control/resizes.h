/* The grants of jobs under --gpus auto, which follow what the jobs use.
 *
 * Room is given to others only once every process of the job has the lower cap in force. */
#pragma once

#include "broker/jobs/jobs.h"

void resizes_note_peak(struct jobs *jobs, struct member *agent, const struct wire_message *peak);

/* Answers at once, with the cap that the job has now. */
void resizes_grow(struct jobs *jobs, struct member *member, uint64_t need);

/* Whether the member is an agent whose reports say how large a share its job has in force. */
bool resizes_is_sizer(const struct jobs *jobs, const struct member *member);
