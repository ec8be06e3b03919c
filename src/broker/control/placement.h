/* Where jobs that swap live.
 *
 * Such a job has one GPU, its home, for as long as it has a context. Its programs are riders: they
 * are told at once that they hold that GPU, while the agents in their processes do the queueing and
 * the holding for them.
 *
 * Every job that is parked leaves a context on its home. So a new job waits in the lobby until the
 * reserve would hold the contexts of all the others. */
#ifndef BROKER_CONTROL_PLACEMENT_H
#define BROKER_CONTROL_PLACEMENT_H

#include "broker/state.h"

/* Deals with a request as grants_ask() does, and with LODGE. Returns false, having perhaps narrowed
 * the request, if it is an ordinary one. */
bool placement_ask(struct broker *broker, struct member *member, enum wire_request_mode mode,
                   struct sched_request *request);

void placement_review_waiters(struct broker *broker);

#endif
