/* Jobs that are idle, hold too long, or use more than they were granted. */
#ifndef BROKER_CONTROL_ENFORCEMENT_H
#define BROKER_CONTROL_ENFORCEMENT_H

#include "broker/api/rpc/rpc.h"

void conduct_open(struct broker *broker);
void conduct_close(struct broker *broker);

/* Flags jobs by the census, and ends those that the policy says to. */
void conduct_review(struct broker *broker);

/* For the status: an array of sentences. */
json_t *conduct_flags(const struct broker *broker, const struct job *job);

void conduct_forget(struct broker *broker, const struct job *job);

#endif
