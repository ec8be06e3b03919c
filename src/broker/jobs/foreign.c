#include "broker/jobs/foreign.h"

/* A job's process that strays blocks the GPU only this long after its last kernel, since the job
 * may be waiting for that very GPU. */
#define STRAY_IDLE_MS 5000

/* One whose pid is missing may be alive, in a pid namespace that the broker cannot see. */
static bool is_foreign(const struct occupant *occupant)
{
    return occupant->kind == OCCUPANT_FOREIGN ||
           (occupant->kind == OCCUPANT_DEPARTED && !occupant->job);
}

/* While NVML is silent the census cannot change, so /proc has to say who has gone. */
static bool is_on(const struct broker *broker, const struct occupant *occupant, int index)
{
    if (occupant->gpu != index)
        return false;
    if (!broker->watch.stalled)
        return true;
    return occupant->kind != OCCUPANT_DEPARTED &&
           (!occupant->id.started || process_is_running(occupant->id));
}

/* A bare context that has outlived its job, and has not been used since. */
static bool is_retired(const struct broker *broker, const struct occupant *occupant)
{
    return occupant->entitled_at && !occupant_has_strayed(occupant) &&
           occupant->activity.sign != SIGN_SUSPECT &&
           occupant_is_small(occupant, cards_reserve(&broker->cards, occupant->gpu));
}

static bool has_idled(const struct occupant *occupant, int64_t ms)
{
    return occupant->activity.sign == SIGN_IDLE && occupant->activity.idle_ms >= ms;
}

static bool blocks(const struct broker *broker, const struct occupant *occupant)
{
    int64_t idle_ms = broker->policy.foreign_idle_ms;

    if (!occupant->computes)
        return false;
    if (occupant->kind == OCCUPANT_RESIDENT)
        return occupant_has_strayed(occupant) &&
               occupant->activity.idle_ms < MIN(idle_ms, STRAY_IDLE_MS);
    if (!is_foreign(occupant))
        return false;
    return broker->cards.machine->gpus[occupant->gpu].exclusive ||
           !(is_retired(broker, occupant) || has_idled(occupant, idle_ms));
}

bool foreigners_block(const struct broker *broker, int index)
{
    for (size_t i = 0; i < broker->census.count; i++) {
        const struct occupant *occupant = &broker->census.occupants[i];

        if (is_on(broker, occupant, index) && blocks(broker, occupant))
            return true;
    }
    return false;
}

/* A job's process with more than a context on a GPU that the job does not have. That must not keep
 * the job itself off, so it does not count for one that may be about to ask. */
static bool is_trespasser(const struct broker *broker, const struct occupant *occupant)
{
    const struct job *job = jobs_find(&broker->jobs, occupant->job);

    return occupant->kind == OCCUPANT_RESIDENT && job &&
           !occupant_is_small(occupant, cards_reserve(&broker->cards, occupant->gpu)) &&
           (!job->has_asked || sched_ticket(broker->sched, job->id).state == SCHED_GRANTED);
}

void foreigners_adjust(const struct broker *broker, int index, struct sched_gpu *gpu)
{
    bool any = false;

    for (size_t i = 0; i < broker->census.count; i++) {
        const struct occupant *occupant = &broker->census.occupants[i];

        if (!is_on(broker, occupant, index))
            continue;
        if (is_foreign(occupant) && is_retired(broker, occupant)) {
            gpu->resident += occupant->memory;
        } else if (is_foreign(occupant) || is_trespasser(broker, occupant)) {
            gpu->foreign += occupant->memory;
            any = true;
        }
    }
    /* Once for all, since a desktop has a dozen processes that draw. */
    if (any)
        gpu->foreign += MIN(broker->policy.foreign_margin, gpu->memory);
    gpu->blocked = foreigners_block(broker, index);
}

static json_t *describe(const struct broker *broker, const struct occupant *occupant)
{
    const struct activity *activity = &occupant->activity;

    return json_pack("{s:i, s:o, s:o, s:I, s:b, s:o, s:b}", "pid", occupant->id.pid, "uid",
                     order_uid(occupant->uid), "command",
                     *occupant->name ? order_text(occupant->name) : json_null(), "memory",
                     (json_int_t)occupant->memory, "graphics", !occupant->computes, "idle",
                     activity->sign == SIGN_UNCLEAR ? json_null()
                                                    : json_integer(activity->idle_ms / 1000),
                     "blocks", blocks(broker, occupant));
}

/* A missing process that first shows beside a job is most likely that job's, which has ended. */
static bool is_shown(const struct broker *broker, const struct occupant *occupant)
{
    return occupant->kind == OCCUPANT_FOREIGN ||
           (is_foreign(occupant) &&
            (*occupant->name || !sched_tenants(broker->sched, occupant->gpu)));
}

json_t *foreigners_describe(const struct broker *broker, int index)
{
    json_t *list = json_array();

    for (size_t i = 0; i < broker->census.count; i++) {
        const struct occupant *occupant = &broker->census.occupants[i];

        if (is_on(broker, occupant, index) && is_shown(broker, occupant))
            json_array_append_new(list, describe(broker, occupant));
    }
    return list;
}
