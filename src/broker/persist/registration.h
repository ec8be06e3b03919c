/* The members of the last broker's jobs that were alive when this one started, by the names that
 * they hold; see wire/names.h. */
#ifndef BROKER_PERSIST_REGISTRATION_H
#define BROKER_PERSIST_REGISTRATION_H

#include "broker/gpus/cards.h"

struct roll_entry {
    uint64_t member;
    uint64_t job;
    gpu_set marked;
    bool awaited; /* it may have a place in a queue, and has not come back */
};

struct roll {
    GHashTable *entries; /* by member */
    unsigned awaited;
    uint64_t last_job;
    uint64_t last_member;
};

void roll_open(struct roll *roll, const struct cards *cards);
void roll_close(struct roll *roll);

/* NULL if it is not on the roll, or, for the second, not as this job's. */
const struct roll_entry *roll_entry_of(const struct roll *roll, uint64_t member);
const struct roll_entry *roll_find(const struct roll *roll, uint64_t job, uint64_t member);

/* The member need not be waited for. */
void roll_excuse(struct roll *roll, uint64_t member);

/* Calls `found` for each mark that a member has now on one of this broker's GPUs. */
void roll_visit_marks(const struct cards *cards,
                      void (*found)(uint64_t member, int gpu, void *context), void *context);

#endif
