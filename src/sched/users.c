#include "sched/users.h"

#include <math.h>

struct user *users_get(struct sched *sched, uint64_t id)
{
    struct user *user = g_hash_table_lookup(sched->users, &id);

    if (user)
        return user;
    user = g_new(struct user, 1);
    *user = (struct user){.id = id, .charged_at = sched->now};
    g_hash_table_insert(sched->users, &user->id, user);
    g_ptr_array_add(sched->user_list, user);
    return user;
}

void users_charge(struct sched *sched, struct user *user, int64_t weight)
{
    user->recent += (double)user->held * (double)(sched->now - user->charged_at);
    user->charged_at = sched->now;
    user->held += weight;
}

void users_age(struct sched *sched)
{
    double passed = (double)(sched->now - sched->users_aged_at);

    if (passed < 1000)
        return;

    double decay = 1 - exp2(-passed / (double)MAX(sched->settings.half_life, 1));

    sched->users_aged_at = sched->now;
    for (unsigned i = 0; i < sched->user_list->len; i++) {
        struct user *user = sched->user_list->pdata[i];

        users_charge(sched, user, 0);
        user->average += (user->recent / passed - user->average) * decay;
        user->recent = 0;
    }
}
