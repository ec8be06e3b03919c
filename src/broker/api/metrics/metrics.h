/* The /metrics page for Prometheus, if the broker was started with --metrics.
 *
 * Its size depends on the numbers of GPUs and users alone, and it holds no text of any job. */
#ifndef BROKER_API_METRICS_METRICS_H
#define BROKER_API_METRICS_METRICS_H

#include "broker/state.h"

/* errno is EADDRINUSE if the port is taken. */
int metrics_open(struct broker *broker, struct problem *problem);
void metrics_close(struct broker *broker);

/* The job may have changed, or it is ending. */
void metrics_note(struct broker *broker, const struct job *job);
void metrics_end(struct broker *broker, const struct job *job);

#endif
