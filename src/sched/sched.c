/* Tickets and the queue. A step first applies its event, then hands out whatever has come free.
 *
 * The pass over the queue ends once every GPU is spoken for by a job that does not fit, which is
 * usually at its head, so the cost of a step does not grow with the queue. */
#include "sched/sched.h"

#include <assert.h>

#include "common/queue.h"
#include "sched/pool.h"

struct ticket {
    uint64_t job;
    enum sched_state state;
    struct sched_request request;
    bool standby; /* is offered its GPUs, not granted them */
    gpu_set gpus;
    struct portion *portions; /* one for each of the GPUs, in order */
    int64_t offer_ends;
    GList link; /* in the queue or among the offers */
};

struct sched {
    struct pool pool;
    GHashTable *tickets; /* by job */
    GQueue queue;
    GQueue offers; /* oldest first */
    GArray *actions;
    int64_t now;
};

static void ticket_free(void *data)
{
    struct ticket *ticket = data;

    g_free(ticket->portions);
    g_free(ticket);
}

struct sched *sched_new(void)
{
    struct sched *sched = g_new0(struct sched, 1);

    sched->tickets = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, ticket_free);
    sched->actions = g_array_new(FALSE, FALSE, sizeof(struct sched_action));
    return sched;
}

void sched_free(struct sched *sched)
{
    if (!sched)
        return;
    g_hash_table_destroy(sched->tickets);
    g_array_free(sched->actions, TRUE);
    g_free(sched);
}

static struct ticket *find(const struct sched *sched, uint64_t job)
{
    return g_hash_table_lookup(sched->tickets, &job);
}

static GQueue *list_for(struct sched *sched, enum sched_state state)
{
    if (state == SCHED_QUEUED)
        return &sched->queue;
    return state == SCHED_OFFERED ? &sched->offers : NULL;
}

static void set_state(struct sched *sched, struct ticket *ticket, enum sched_state state)
{
    GQueue *from = list_for(sched, ticket->state);
    GQueue *to = list_for(sched, state);

    if (from)
        g_queue_unlink(from, &ticket->link);
    if (to)
        g_queue_push_tail_link(to, &ticket->link);
    ticket->state = state;
}

static void announce(struct sched *sched, struct ticket *ticket, enum sched_state state)
{
    struct sched_action action = {ticket->job, state};

    set_state(sched, ticket, state);
    g_array_append_val(sched->actions, action);
}

static void take_gpus(struct sched *sched, struct ticket *ticket, gpu_set gpus)
{
    struct portion *portion = g_new(struct portion, gpu_set_count(gpus));

    ticket->gpus = gpus;
    ticket->portions = portion;
    GPU_SET_FOREACH (index, gpus) {
        *portion = pool_portion(&sched->pool, index, &ticket->request);
        pool_take(&sched->pool, index, *portion++);
    }
}

static void return_portions(struct pool *pool, const struct ticket *ticket)
{
    const struct portion *portion = ticket->portions;

    GPU_SET_FOREACH (index, ticket->gpus)
        pool_give_back(pool, index, *portion++);
}

static void give_gpus_back(struct sched *sched, struct ticket *ticket)
{
    return_portions(&sched->pool, ticket);
    ticket->gpus = 0;
    g_free(ticket->portions);
    ticket->portions = NULL;
}

static gpu_set usable_by(const struct sched *sched, const struct sched_request *request)
{
    return pool_large_enough(&sched->pool, request->eligible, request->demand);
}

/* The GPUs that a queued job keeps later jobs off: none, while too few are open for it to run. */
static gpu_set claimed_by(const struct sched *sched, const struct ticket *ticket)
{
    gpu_set open = usable_by(sched, &ticket->request) & sched->pool.open;

    return gpu_set_count(open) >= demand_count(ticket->request.demand) ? open : 0;
}

static void serve_queue(struct sched *sched)
{
    gpu_set unclaimed = sched->pool.open;
    struct ticket *ticket;

    QUEUE_FOREACH (ticket, &sched->queue) {
        if (!unclaimed)
            break;

        gpu_set gpus =
            pool_choose(&sched->pool, ticket->request.eligible & unclaimed, &ticket->request);
        if (!gpus) {
            unclaimed &= ~claimed_by(sched, ticket);
            continue;
        }
        take_gpus(sched, ticket, gpus);
        ticket->offer_ends = sched->now + SCHED_OFFER_MS;
        announce(sched, ticket, ticket->standby ? SCHED_OFFERED : SCHED_GRANTED);
    }
}

static bool is_wanted(const struct sched *sched, gpu_set gpus)
{
    const struct ticket *ticket;

    QUEUE_FOREACH (ticket, &sched->queue) {
        if (claimed_by(sched, ticket) & gpus)
            return true;
    }
    return false;
}

/* An old offer stands for as long as nobody else wants its GPUs, so that a job that looks only
 * once a minute still finds it. */
static struct ticket *find_lapsed_offer(const struct sched *sched)
{
    struct ticket *ticket;

    QUEUE_FOREACH (ticket, &sched->offers) {
        if (ticket->offer_ends <= sched->now && is_wanted(sched, ticket->gpus))
            return ticket;
    }
    return NULL;
}

static void hand_out(struct sched *sched)
{
    serve_queue(sched);
    for (struct ticket *ticket; (ticket = find_lapsed_offer(sched));) {
        give_gpus_back(sched, ticket);
        announce(sched, ticket, SCHED_QUEUED);
        serve_queue(sched);
    }
}

static void leave(struct sched *sched, struct ticket *ticket)
{
    give_gpus_back(sched, ticket);
    set_state(sched, ticket, SCHED_ABSENT);
    g_hash_table_remove(sched->tickets, &ticket->job);
}

static struct ticket *join(struct sched *sched, const struct sched_event *event)
{
    struct ticket *ticket = g_new0(struct ticket, 1);

    assert(sched_could_fit(sched, &event->request));
    ticket->job = event->job;
    ticket->request = event->request;
    ticket->link.data = ticket;
    g_hash_table_insert(sched->tickets, &ticket->job, ticket);
    set_state(sched, ticket, SCHED_QUEUED);
    return ticket;
}

static void ask(struct sched *sched, const struct sched_event *event)
{
    struct ticket *known = find(sched, event->job);
    struct ticket *ticket = known ? known : join(sched, event);
    bool was_standby = ticket->standby;

    ticket->standby = event->type == SCHED_STANDBY;
    if (ticket->state == SCHED_OFFERED && !ticket->standby)
        announce(sched, ticket, SCHED_GRANTED);
    hand_out(sched);
    if (event->type != SCHED_TRY || ticket->state != SCHED_QUEUED)
        return;
    if (known)
        ticket->standby = was_standby;
    else
        leave(sched, ticket);
}

size_t sched_step(struct sched *sched, const struct sched_event *event,
                  const struct sched_action **actions)
{
    g_array_set_size(sched->actions, 0);
    sched->now = event->now;
    switch (event->type) {
    case SCHED_TRY:
    case SCHED_WAIT:
    case SCHED_STANDBY:
        ask(sched, event);
        break;
    case SCHED_LEAVE:
        if (find(sched, event->job))
            leave(sched, find(sched, event->job));
        break;
    case SCHED_UPDATE:
        pool_update(&sched->pool, event->index, &event->gpu);
        break;
    case SCHED_TICK:
        break;
    }
    hand_out(sched);
    *actions = (const struct sched_action *)sched->actions->data;
    return sched->actions->len;
}

int64_t sched_deadline(const struct sched *sched)
{
    const struct ticket *ticket;

    QUEUE_FOREACH (ticket, &sched->offers) {
        if (ticket->offer_ends > sched->now)
            return ticket->offer_ends;
    }
    return INT64_MAX;
}

bool sched_could_fit(const struct sched *sched, const struct sched_request *request)
{
    return gpu_set_count(usable_by(sched, request)) >= demand_count(request->demand);
}

unsigned sched_room_for(const struct sched *sched, const struct sched_request *request)
{
    gpu_set gpus = pool_with_room(&sched->pool, request->eligible, request);
    const struct ticket *ticket;
    unsigned room = 0;

    QUEUE_FOREACH (ticket, &sched->queue) {
        if (!gpus)
            break;
        gpus &= ~claimed_by(sched, ticket);
    }
    GPU_SET_FOREACH (index, gpus)
        room += pool_room(&sched->pool, index, request);
    return room / demand_count(request->demand);
}

size_t sched_forecast(const struct sched *sched, const uint64_t *leavers, size_t count,
                      uint64_t *gainers, size_t room)
{
    struct pool pool = sched->pool;
    gpu_set unclaimed = pool.open;
    const struct ticket *ticket;
    size_t found = 0;

    for (size_t i = 0; i < count; i++)
        return_portions(&pool, find(sched, leavers[i]));
    QUEUE_FOREACH (ticket, &sched->queue) {
        if (!unclaimed || found == room)
            break;

        gpu_set gpus = pool_choose(&pool, ticket->request.eligible & unclaimed, &ticket->request);
        if (gpus)
            gainers[found++] = ticket->job;
        else
            unclaimed &= ~claimed_by(sched, ticket);
        GPU_SET_FOREACH (index, gpus)
            pool_take(&pool, index, pool_portion(&pool, index, &ticket->request));
    }
    return found;
}

bool sched_covers(const struct sched *sched, uint64_t job, const struct sched_request *request)
{
    const struct ticket *ticket = find(sched, job);
    gpu_set gpus = ticket ? ticket->gpus & usable_by(sched, request) : 0;

    if (!gpus || gpu_set_count(gpus) < demand_count(request->demand))
        return false;
    if (!demand_is_stated(request->demand) || ticket->portions->whole)
        return true;

    struct portion wanted = pool_portion(&sched->pool, gpu_set_next(gpus, -1), request);
    return !wanted.whole && wanted.memory <= ticket->portions->memory;
}

struct sched_ticket sched_ticket(const struct sched *sched, uint64_t job)
{
    const struct ticket *ticket = find(sched, job);

    if (!ticket)
        return (struct sched_ticket){.state = SCHED_ABSENT};

    struct sched_ticket copy = {ticket->state, ticket->request, ticket->gpus, 0};
    for (unsigned i = 0; i < gpu_set_count(ticket->gpus); i++)
        copy.memory += ticket->portions[i].memory;
    return copy;
}

enum sched_reason sched_reason(const struct sched *sched, uint64_t job)
{
    const struct ticket *ticket = find(sched, job);

    assert(ticket && ticket->state == SCHED_QUEUED);

    struct demand demand = ticket->request.demand;
    gpu_set with_room = pool_with_room(&sched->pool, ticket->request.eligible, &ticket->request);

    if (!claimed_by(sched, ticket))
        return SCHED_CLOSED;
    if (gpu_set_count(with_room) >= demand_count(demand))
        return SCHED_BEHIND;
    if (with_room)
        return SCHED_TOO_FEW;
    return demand_is_share(demand) ? SCHED_NO_ROOM : SCHED_TAKEN;
}

uint64_t sched_memory_granted(const struct sched *sched, int index)
{
    return sched->pool.gpus[index].used.memory;
}

unsigned sched_tenants(const struct sched *sched, int index)
{
    return sched->pool.gpus[index].tenants;
}

size_t sched_queue_length(const struct sched *sched)
{
    return sched->queue.length;
}

void sched_visit_queue(const struct sched *sched,
                       void (*visit)(uint64_t job, size_t place, void *context), void *context)
{
    const struct ticket *ticket;
    size_t place = 0;

    QUEUE_FOREACH (ticket, &sched->queue)
        visit(ticket->job, ++place, context);
}
