/* Swapping, a mechanism for suspending a job: the agents in the job's processes copy their GPU
 * memory to the host. This file talks to those agents, and decides nothing. */
#ifndef BROKER_CONTROL_SWAP_H
#define BROKER_CONTROL_SWAP_H

#include "broker/state.h"

/* Appends a struct suspend_candidate for each job whose agents hold its GPU. */
void swap_list_candidates(struct broker *broker, GArray *candidates);
/* Appends a struct suspend_context for each agent. */
void swap_list_contexts(const struct broker *broker, GArray *contexts);

/* Has the job's agents report once they have been idle for `idle_ms`; 0 cancels that. */
void swap_watch_idleness(struct job *job, int64_t idle_ms);
void swap_out(struct job *job, bool only_if_idle);

void swap_note_usage(struct broker *broker, struct member *member,
                     const struct wire_message *usage);

/* The host memory that swapped jobs have, or that is set aside for them. */
uint64_t swap_host_memory(const struct broker *broker);

#endif
