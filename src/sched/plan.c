/* Jobs are served in this order: preemptors, an overdue job, then the rest by rank. A job that does
 * not fit reserves GPUs. Later jobs use other GPUs, or the reserved ones if they will end in time.
 * This is EASY backfilling (Lifka, 1995), with more than one reservation. */
#include "sched/plan.h"

#include "common/queue.h"
#include "sched/learn.h"
#include "sched/needs.h"
#include "sched/queue.h"
#include "sched/users.h"

enum outcome {
    PLACED,
    BLOCKED,
    OVER_LIMIT
};

struct plan *plan_new(void)
{
    struct plan *plan = g_new0(struct plan, 1);

    plan->grants = g_array_new(FALSE, FALSE, sizeof(struct planned_grant));
    plan->heads = g_array_new(FALSE, FALSE, sizeof(struct rank));
    return plan;
}

void plan_free(struct plan *plan)
{
    g_array_unref(plan->grants);
    g_array_unref(plan->heads);
    g_free(plan);
}

static bool has_room(const struct pool *pool, const struct sched_request *need)
{
    return gpu_set_count(pool_with_room(pool, need->eligible, need)) >= demand_count(need->demand);
}

bool plan_is_needed(const struct sched *sched)
{
    for (unsigned i = 0; pool_not_full(&sched->pool) && i < sched->shape_list->len; i++) {
        if (has_room(&sched->pool, &((struct shape *)sched->shape_list->pdata[i])->need))
            return true;
    }
    return false;
}

static bool is_dealt_with(const struct plan *plan, const struct ticket *ticket)
{
    return ticket->planned_in == plan->number;
}

static void note_end(struct plan *plan, gpu_set gpus, int64_t end)
{
    GPU_SET_FOREACH (index, gpus)
        plan->ends[index] = MAX(plan->ends[index], end);
}

/* A holder of unknown length is expected to stay for another quarter of its time so far. Run times
 * have a long tail, so this errs on the early side, and reservations go to the GPUs of young
 * jobs. */
static void note_holders(struct plan *plan, const GQueue *holders)
{
    int64_t now = plan->sched->now;
    const struct ticket *ticket;

    QUEUE_FOREACH (ticket, holders) {
        int64_t end = learn_grant_end(plan->sched, ticket);

        if (!is_dealt_with(plan, ticket))
            note_end(plan, ticket->gpus,
                     end == SCHED_UNKNOWN ? now + 1 + (now - ticket->granted_at) / 4 : end);
    }
}

static int soonest_empty(const struct plan *plan, gpu_set among)
{
    int best = gpu_set_next(among, -1);

    GPU_SET_FOREACH (index, among) {
        if (plan->ends[index] < plan->ends[best])
            best = index;
    }
    return best;
}

static void keep(struct plan *plan, const struct ticket *ticket, gpu_set gpus, int64_t from)
{
    gpu_set fresh = gpus & ~plan->reserved;

    GPU_SET_FOREACH (index, fresh)
        plan->reservations[index] = (struct reservation){ticket, from};
    plan->reserved |= fresh;
    if (demand_count(ticket->need.demand) > 1)
        plan->gathering |= fresh;
}

static void reserve(struct plan *plan, const struct ticket *ticket)
{
    const struct sched *sched = plan->sched;
    gpu_set usable = needs_usable(sched, &ticket->need);
    unsigned count = demand_count(ticket->need.demand);
    gpu_set left = usable & ~plan->reserved;
    gpu_set chosen = 0;
    int64_t from = 0;

    if (!sched->settings.reserves) {
        keep(plan, ticket, usable, 0);
        return;
    }
    /* A one-GPU job reserves nothing while an earlier job has reserved a GPU that it could use. */
    if (count == 1 && left != usable)
        return;
    if (!plan->knows_ends) {
        note_holders(plan, &sched->holders);
        note_holders(plan, &sched->offers);
        plan->knows_ends = true;
    }
    for (; count && left; count--, left &= ~chosen) {
        int index = soonest_empty(plan, left);

        chosen |= gpu_set_of(index);
        from = plan->ends[index];
    }
    keep(plan, ticket, chosen, from);
}

static gpu_set open_to(const struct plan *plan, const struct ticket *ticket)
{
    const struct sched *sched = plan->sched;
    int64_t length = learn_grant_length(sched, ticket, sched->settings.guesses);
    gpu_set open = ~plan->reserved | ticket->claim.gpus;

    if (!length)
        return open;
    GPU_SET_FOREACH (index, plan->reserved) {
        if (sched->now + length <= plan->reservations[index].from)
            open |= gpu_set_of(index);
    }
    return open;
}

static bool is_within_limit(const struct plan *plan, const struct ticket *ticket, int64_t weight)
{
    return ticket->user->planned + weight <= users_limit(plan->sched, ticket->user);
}

static bool place(struct plan *plan, struct ticket *ticket, gpu_set among, enum sched_reason reason)
{
    struct sched_request need = ticket->need;
    int64_t weight = ticket->weight;

    among &= need.eligible;
    /* A guessed size is used only when no whole GPU is free. */
    if (ticket->guessed && (among & pool_empty(&plan->pool)) &&
        is_within_limit(plan, ticket, DEMAND_ONE_GPU)) {
        need.demand = (struct demand){0};
        weight = DEMAND_ONE_GPU;
    }

    gpu_set gpus = pool_choose(&plan->pool, among, &need);
    if (!gpus)
        return false;
    GPU_SET_FOREACH (index, gpus)
        pool_take(&plan->pool, index, pool_portion(&plan->pool, index, &need));
    note_end(plan, gpus, plan->sched->now + 1 + learn_grant_length(plan->sched, ticket, true));
    ticket->planned_in = plan->number;
    ticket->user->planned += weight;

    struct planned_grant grant = {ticket, gpus, need.demand,
                                  gpus & plan->reserved & ~ticket->claim.gpus ? SCHED_BACKFILL
                                                                              : reason};
    g_array_append_val(plan->grants, grant);
    return true;
}

static enum outcome serve(struct plan *plan, struct ticket *ticket, enum sched_reason reason)
{
    if (!is_within_limit(plan, ticket, ticket->weight)) {
        /* Serve no more of this user's jobs, or the small ones would starve a large one. */
        ticket->user->stopped = true;
        return OVER_LIMIT;
    }
    if (place(plan, ticket, open_to(plan, ticket), reason))
        return PLACED;
    reserve(plan, ticket);
    return BLOCKED;
}

static bool awaits_holder(const struct plan *plan, const struct ticket *ticket)
{
    const struct ticket *holder;

    QUEUE_FOREACH (holder, &plan->sched->holders) {
        if (holder->preemption.asked_for == ticket && !is_dealt_with(plan, holder))
            return true;
    }
    return false;
}

/* Frees the GPUs that are kept for a job that has found room elsewhere. Returns whether any
 * were. */
static bool lift_nominations(struct plan *plan)
{
    gpu_set before = plan->reserved;

    GPU_SET_FOREACH (index, before) {
        if (is_dealt_with(plan, plan->reservations[index].ticket))
            plan->reserved &= ~gpu_set_of(index);
    }
    plan->gathering &= plan->reserved;
    return plan->reserved != before;
}

static void serve_claims(struct plan *plan)
{
    struct ticket *ticket;

    QUEUE_FOREACH (ticket, &plan->sched->claims) {
        const struct claim *claim = &ticket->claim;

        if (is_within_limit(plan, ticket, ticket->weight) &&
            place(plan, ticket, claim->gpus, claim->reason))
            continue;
        if (awaits_holder(plan, ticket))
            keep(plan, ticket, claim->gpus, 0);
    }
}

/* The first job of a shape that this plan may still serve. Its ticket is NULL if there is none. */
static struct rank head_of(const struct plan *plan, const struct shape *shape)
{
    struct rank best = {0};

    for (unsigned i = 0; i < shape->lines->len; i++) {
        struct line *line = shape->lines->pdata[i];

        while (line->next && is_dealt_with(plan, line->next))
            line->next = queue_after(line->next);
        /* A job that needs more than its user's whole limit must not stop the user's others. */
        if (!line->next || line->user->stopped ||
            line->next->weight > users_limit(plan->sched, line->user))
            continue;

        struct rank rank = queue_rank(plan->sched, line->next, line->user->planned);
        if (!best.ticket || queue_compare(&rank, &best) < 0)
            best = rank;
    }
    return best;
}

static void find_heads(struct plan *plan)
{
    const GPtrArray *shapes = plan->sched->shape_list;
    unsigned count = 0;

    g_array_set_size(plan->heads, shapes->len);
    for (unsigned i = 0; i < shapes->len; i++) {
        const struct shape *shape = shapes->pdata[i];

        for (unsigned j = 0; j < shape->lines->len; j++) {
            struct line *line = shape->lines->pdata[j];

            line->next = line->first;
        }

        struct rank head = head_of(plan, shape);
        if (head.ticket)
            g_array_index(plan->heads, struct rank, count++) = head;
    }
    g_array_set_size(plan->heads, count);
    g_array_sort(plan->heads, queue_compare);
}

/* Serving a user changes the rank of that user's jobs, and of no others, and only for the worse. */
static void rerank(struct plan *plan, unsigned from, const struct user *user)
{
    struct rank *heads = &g_array_index(plan->heads, struct rank, 0);

    for (unsigned i = plan->heads->len; i-- > from;) {
        if (heads[i].ticket->user != user)
            continue;

        struct rank head = head_of(plan, heads[i].ticket->line->shape);
        unsigned at = i;

        if (!head.ticket) {
            g_array_remove_index(plan->heads, i);
            continue;
        }
        for (; at + 1 < plan->heads->len && queue_compare(&heads[at + 1], &head) < 0; at++)
            heads[at] = heads[at + 1];
        heads[at] = head;
    }
}

/* The reason why this job is served before the job that has waited longest. */
static enum sched_reason reason_to_serve(const struct plan *plan, const struct ticket *ticket)
{
    const struct ticket *oldest = plan->sched->queue.head->data;

    if (!plan->sched->settings.adapts || oldest == ticket || is_dealt_with(plan, oldest))
        return SCHED_ITS_TURN;
    if (ticket->request.priority > oldest->request.priority)
        return SCHED_BY_PRIORITY;
    if (ticket->user == oldest->user)
        return ticket->due < oldest->due ? SCHED_BY_GAIN : SCHED_ITS_TURN;
    return (double)ticket->user->planned + ticket->user->average <
                   (double)oldest->user->planned + oldest->user->average
               ? SCHED_BY_FAIR_SHARE
               : SCHED_ITS_TURN;
}

static bool has_anything_left(const struct plan *plan)
{
    return pool_not_full(&plan->pool) & ~(plan->sched->settings.reserves ? 0 : plan->reserved);
}

/* `waiting` is a job that has made its reservation already. */
static void serve_by_rank(struct plan *plan, const struct ticket *waiting)
{
    find_heads(plan);
    for (unsigned at = 0; at < plan->heads->len && has_anything_left(plan);) {
        struct ticket *ticket = g_array_index(plan->heads, struct rank, at).ticket;

        if (ticket == waiting || serve(plan, ticket, reason_to_serve(plan, ticket)) == BLOCKED)
            at++;
        else
            rerank(plan, at, ticket->user);
    }
}

static void begin(struct plan *plan, const struct sched *sched)
{
    plan->sched = sched;
    plan->number++;
    plan->pool = sched->pool;
    plan->reserved = plan->gathering = 0;
    plan->knows_ends = false;
    g_array_set_size(plan->grants, 0);
    for (int index = 0; index < GPU_MAX; index++)
        plan->ends[index] = sched->now;
    for (unsigned i = 0; i < sched->user_list->len; i++) {
        struct user *user = sched->user_list->pdata[i];

        user->planned = user->held;
        user->stopped = false;
    }
}

const struct plan *plan_make(const struct sched *sched, const uint64_t *victims, size_t count)
{
    struct plan *plan = sched->plan;
    struct ticket *overdue = queue_overdue(sched);

    begin(plan, sched);
    for (size_t i = 0; i < count; i++) {
        struct ticket *victim = ticket_find(sched, victims[i]);

        if (!victim || !victim->gpus || is_dealt_with(plan, victim))
            continue;
        pool_give_back_all(&plan->pool, victim->gpus, victim->portions);
        victim->user->planned -= victim->weight;
        victim->planned_in = plan->number;
    }
    serve_claims(plan);

    gpu_set nominated = plan->reserved;

    do {
        plan->reserved &= nominated;
        if (overdue && !is_dealt_with(plan, overdue))
            serve(plan, overdue, SCHED_OVERDUE);
        serve_by_rank(plan, overdue);
    } while (lift_nominations(plan));
    return plan;
}
