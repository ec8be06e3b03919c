/* Runs sched/pace.h, which gives time slices to the jobs that share a GPU, and tells their
 * agents. */
#pragma once

#include "broker/jobs/jobs.h"

struct pacing *pacing_open(struct jobs *jobs);
void pacing_close(struct pacing *pacing);

void pacing_review_soon(struct pacing *pacing);
void pacing_note_work(struct pacing *pacing, struct member *member,
                      const struct wire_message *work);
