/* Deciding which jobs are parked, and when.
 *
 * A job is parked only if that gets a queued job its GPU. An idle one makes room for any job. A
 * busy one does so at the end of its turn, and only for another that swaps, which will make room
 * again.
 */
#ifndef BROKER_CONTROL_SUSPEND_H
#define BROKER_CONTROL_SUSPEND_H

#include "broker/state.h"

void suspend_open(struct broker *broker);
void suspend_close(struct broker *broker);

void suspend_note_usage(struct broker *broker, struct member *member,
                        const struct wire_message *usage);

/* The host memory that parked jobs have, or that is set aside for them. */
uint64_t suspend_host_memory(const struct broker *broker);

#endif
