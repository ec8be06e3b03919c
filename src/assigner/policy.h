/* How the broker's operator wants the GPUs shared out. */
#ifndef ASSIGNER_POLICY_H
#define ASSIGNER_POLICY_H

#include <stddef.h>
#include <sys/types.h>

#include "sched/settings.h"

#define POLICY_USERS_MAX 256

struct policy_limits {
    uint64_t usual; /* millionths of a GPU; 0 for no limit */
    size_t count;
    struct policy_limit {
        uid_t uid;
        uint64_t gpus;
    } own[POLICY_USERS_MAX];
};

struct policy_users {
    bool restricted; /* to these, root and the broker's own user */
    size_t count;
    uid_t uids[POLICY_USERS_MAX];
};

struct policy {
    enum sched_policy scheduler;
    struct sched_settings sched; /* but for its user_limit and short_gpus, which follow */
    struct policy_limits limits;
    const char *short_gpus;   /* as for agarun --on, or NULL */
    struct policy_users high; /* who may use that priority */
};

#endif
