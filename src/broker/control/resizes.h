/* The grants of jobs under --gpus auto, which follow what the jobs use.
 *
 * Room is given to others only once every process of the job has the lower cap in force. */
#ifndef BROKER_CONTROL_RESIZES_H
#define BROKER_CONTROL_RESIZES_H

#include "broker/state.h"

void resizes_note_peak(struct broker *broker, struct member *agent,
                       const struct wire_message *peak);

/* Answers at once, with the cap that the job has now. */
void resizes_grow(struct broker *broker, struct member *member, uint64_t need);

/* Whether it is an agent whose peaks say how large a share its job has in force. */
bool resizes_is_sizer(const struct broker *broker, const struct member *member);

#endif
