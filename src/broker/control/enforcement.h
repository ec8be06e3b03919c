/* Jobs that are idle, hold too long, or use more than they were granted. */
#ifndef BROKER_CONTROL_ENFORCEMENT_H
#define BROKER_CONTROL_ENFORCEMENT_H

#include "broker/api/rpc/rpc.h"

void enforcement_open(struct broker *broker);
void enforcement_close(struct broker *broker);

/* Flags jobs by the census, and ends those that the policy says to. */
void enforcement_review(struct broker *broker);

/* For the status: an array of sentences. */
json_t *enforcement_flags(const struct broker *broker, const struct job *job);

void enforcement_forget(struct broker *broker, const struct job *job);

#endif
