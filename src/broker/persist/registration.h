/* The members of the last broker's jobs that were alive when this one started, by the names that
 * they hold; see wire/names.h. */
#ifndef BROKER_PERSIST_REGISTRATION_H
#define BROKER_PERSIST_REGISTRATION_H

#include "broker/gpus/cards.h"

struct registration_entry {
    uint64_t member;
    uint64_t job;
    gpu_set held;
    bool awaited; /* it may have a place in a queue, and has not come back */
};

struct registration {
    GHashTable *entries; /* by member */
    unsigned awaited;
    uint64_t last_job;
    uint64_t last_member;
};

void registration_open(struct registration *registration, const struct cards *cards);
void registration_close(struct registration *registration);

/* NULL if it is not on the roll, or, for the second, not as this job's. */
const struct registration_entry *registration_entry_of(const struct registration *registration,
                                                       uint64_t member);
const struct registration_entry *registration_find(const struct registration *registration,
                                                   uint64_t job, uint64_t member);

/* The member need not be waited for. */
void registration_complete(struct registration *registration, uint64_t member);

/* Calls `found` for each mark that a member has now on one of this broker's GPUs. */
void registration_visit_holders(const struct cards *cards,
                                void (*found)(uint64_t member, int gpu, void *context),
                                void *context);

#endif
