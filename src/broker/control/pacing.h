/* Between the agents of jobs that share a GPU, and sched/pace.h, which knows only jobs. */
#ifndef BROKER_CONTROL_PACING_H
#define BROKER_CONTROL_PACING_H

#include "broker/state.h"

void pacing_open(struct broker *broker);
void pacing_close(struct broker *broker);

void pacing_note_work(struct broker *broker, struct member *member,
                      const struct wire_message *work);

#endif
