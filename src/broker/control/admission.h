/* Runs sched/admission.h: measures the host and its jobs, and answers the launchers. A loop that
 * submits hundreds of jobs thus waits as hundreds of small launchers. */
#ifndef BROKER_CONTROL_ADMISSION_H
#define BROKER_CONTROL_ADMISSION_H

#include "broker/state.h"

void admission_open(struct broker *broker);
void admission_close(struct broker *broker);

/* The launcher is answered when its job may start. */
void admission_request(struct broker *broker, struct member *launcher, unsigned reserved);

/* The member's connection has closed. */
void admission_leave(struct broker *broker, struct member *member);

/* For a job that the last broker let start. */
void admission_restore(struct broker *broker, struct member *launcher, unsigned threads);

#endif
