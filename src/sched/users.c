#include "sched/users.h"

#include <math.h>

struct user *users_get(struct sched *sched, uint64_t id)
{
    struct user *user = g_hash_table_lookup(sched->users, &id);

    if (user)
        return user;
    user = g_new(struct user, 1);
    *user = (struct user){.id = id, .averaged_at = sched->now};
    g_hash_table_insert(sched->users, &user->id, user);
    g_ptr_array_add(sched->user_list, user);
    return user;
}

static void age(const struct sched *sched, struct user *user)
{
    double half_lives =
        (double)(sched->now - user->averaged_at) / (double)MAX(sched->settings.half_life, 1);

    user->average += ((double)user->held - user->average) * (1 - exp2(-half_lives));
    user->averaged_at = sched->now;
}

void users_charge(struct sched *sched, struct user *user, int64_t weight)
{
    age(sched, user);
    user->held += weight;
}

void users_age(struct sched *sched)
{
    if (sched->now - sched->users_aged_at < 1000)
        return;
    sched->users_aged_at = sched->now;
    for (unsigned i = 0; i < sched->user_list->len; i++)
        age(sched, sched->user_list->pdata[i]);
}
