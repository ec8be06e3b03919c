#include "broker/control/placement.h"

#include <string.h>

#include "broker/jobs/foreign.h"
#include "broker/jobs/grants.h"
#include "broker/jobs/notify.h"
#include "common/clock.h"

#define LASTING_WEIGHT 4 /* of a job that will not make room, against one that will */
#define TAINT_WEIGHT 1e9 /* more than any crowd */
#define JOBS_COUNTED_A_MS 100

static double part_of(const struct broker *broker, struct demand demand, int index)
{
    uint64_t grantable =
        broker->cards.machine->gpus[index].memory - cards_reserve(&broker->cards, index);

    if (!demand_is_share(demand) || !grantable)
        return 1;
    return MIN(1, (double)demand_memory(demand, grantable) / (double)grantable);
}

/* The more jobs there are, the longer a count stands, with only the newcomers added to it. */
static void count_loads(struct broker *broker)
{
    struct gpu_load *loads = broker->loads;
    const struct job *job;

    if (clock_ms() - broker->loads_counted_at < broker->jobs.all.length / JOBS_COUNTED_A_MS)
        return;
    broker->loads_counted_at = clock_ms();
    memset(loads, 0, sizeof broker->loads);
    QUEUE_FOREACH (job, &broker->jobs.all) {
        struct sched_ticket ticket = sched_ticket(broker->sched, job->id);
        gpu_set assigned = job_assigned_gpu(job);

        GPU_SET_FOREACH (index, assigned)
            loads[index].swapping += part_of(broker, job->demand, index);
        GPU_SET_FOREACH (index, assigned ? 0 : ticket.gpus)
            loads[index].lasting += part_of(broker, ticket.request.demand, index);
    }
}

/* What keeps a job off a GPU besides other jobs, by how long that is likely to last. */
enum taint {
    UNTAINTED,
    RECOVERING,
    FOREIGN_PROCESSES,
    DRAINED,
    FAILED,
};

static enum taint taint_of(const struct broker *broker, const struct sched_request *request,
                           int index)
{
    const struct cards *cards = &broker->cards;

    if (gpu_set_has(cards->failed, index) || cards->machine->gpus[index].prohibited)
        return FAILED;
    if (gpu_set_has(cards->drained, index))
        return DRAINED;
    if (sched_has_usable_gpus(broker->sched, request))
        return UNTAINTED;
    return foreign_blocks(broker, index) ||
                   !(broker->registering || gpu_set_has(cards->inherited, index))
               ? FOREIGN_PROCESSES
               : RECOVERING;
}

static double foreign_part(const struct broker *broker, int index)
{
    struct sched_gpu gpu = {.memory = broker->cards.machine->gpus[index].memory};

    foreign_adjust(broker, index, &gpu);
    return gpu.memory ? (double)gpu.foreign / (double)gpu.memory : 0;
}

/* Lower is better: the fullest GPU that still has room, and else the least crowded. */
static double score(const struct broker *broker, const struct sched_request *request, int index)
{
    struct gpu_load load = broker->loads[index];
    double taken = load.swapping + load.lasting;
    double foreign = foreign_part(broker, index);
    double base = TAINT_WEIGHT * taint_of(broker, request, index);

    if (taken + foreign + part_of(broker, request->demand, index) <= 1)
        return base - taken;
    return base + load.swapping + foreign + LASTING_WEIGHT * load.lasting;
}

static gpu_set choose_gpu(struct broker *broker, const struct job *job,
                          struct sched_request request)
{
    gpu_set eligible = request.eligible;
    gpu_set held = sched_ticket(broker->sched, job->id).gpus;
    double least = G_MAXDOUBLE;
    gpu_set best = 0;

    count_loads(broker);
    GPU_SET_FOREACH (index, held ? held : eligible) {
        request.eligible = gpu_set_of(index);

        double own = score(broker, &request, index);
        if (own < least && sched_could_fit(broker->sched, &request)) {
            least = own;
            best = request.eligible;
        }
    }
    GPU_SET_FOREACH (index, best)
        broker->loads[index].swapping += part_of(broker, request.demand, index);
    return best;
}

/* The job's ticket is left for the caller to reconcile, so that an agent can take it over. */
static void assign(struct broker *broker, struct job *job, gpu_set assigned, struct demand demand)
{
    struct member *member;

    job->assigned = assigned;
    job->demand = demand;
    QUEUE_FOREACH (member, &job->members) {
        if (member->role != WIRE_DELEGATED)
            continue;
        if (member->state == MEMBER_STANDBY) {
            jobs_set_state(&broker->jobs, member, MEMBER_IDLE);
            notify_offered(member, assigned);
        } else if (member->state == MEMBER_WAITING || member->state == MEMBER_HOLDING) {
            jobs_set_state(&broker->jobs, member, MEMBER_DELEGATED);
            notify_member(broker, member);
        }
    }
}

/* It may take the margin, having perhaps done so before it was parked. */
static uint64_t room_to_return(const struct broker *broker, const struct job *job)
{
    struct job_footprint footprint = job_footprint(job);
    uint64_t size = footprint.suspended ? footprint.memory + footprint.fixed : 0;

    return size - MIN(size, broker->policy.foreign_margin);
}

static void queue_agent(struct broker *broker, struct member *member, struct sched_request *request)
{
    struct job *job = member->job;
    bool has_place = job_member(job, MEMBER_WAITING) && !job->awaits_context;

    member->agent.swaps = true;
    request->swapped_memory = room_to_return(broker, job);
    if (sched_ticket(broker->sched, job->id).state != SCHED_GRANTED && !has_place)
        job->awaits_context = !job_footprint(job).known;
    grants_ask(broker, member, WIRE_WAIT, request);
    placement_review_waiters(broker);
}

bool placement_ask(struct broker *broker, struct member *member, enum wire_request_mode mode,
                   struct sched_request *request)
{
    struct job *job = member->job;
    bool settles = mode == WIRE_ASSIGN || member->role == WIRE_AGENT;
    gpu_set assigned = job_assigned_gpu(job);
    bool assigns = !assigned && settles;

    if (!assigned && !settles)
        return false;
    if (assigns)
        assigned = choose_gpu(broker, job, *request);
    if (!(request->eligible & assigned) || demand_count(request->demand) > 1) {
        notify_refusal(member, WIRE_REFUSED,
                       "a job that swaps has one GPU, and a request from inside it must fit in "
                       "that; run it without --swap");
        return true;
    }
    request->eligible = assigned;
    if (assigns)
        assign(broker, job, assigned, request->demand);
    if (member->role == WIRE_AGENT)
        queue_agent(broker, member, request);
    else if (member->role != WIRE_DELEGATED)
        return false;
    else if (mode == WIRE_STANDBY && member->state == MEMBER_IDLE)
        notify_offered(member, assigned);
    else
        jobs_set_state(&broker->jobs, member, MEMBER_DELEGATED);
    grants_reconcile(broker, job);
    return true;
}

struct context_usage {
    uint64_t contexts;
    bool expects_one; /* whose context has not been measured yet */
    bool has_suspended;
};

static struct context_usage context_usage_of(const struct broker *broker, gpu_set assigned)
{
    uint64_t reserve = cards_reserve(&broker->cards, gpu_set_next(assigned, -1));
    struct context_usage context_usage = {0};
    const struct member *member;

    QUEUE_FOREACH (member, &broker->jobs.agents) {
        const struct job *job = member->job;
        struct job_footprint footprint = job_footprint(job);

        if (!member->agent.swaps || job->assigned != assigned || job->awaits_context)
            continue;
        /* One that is too large to be parked leaves nothing behind. */
        context_usage.contexts += footprint.fixed <= reserve ? member->agent.fixed : 0;
        context_usage.expects_one |= !footprint.known && member->state != MEMBER_IDLE;
        context_usage.has_suspended |= member->agent.suspended;
    }
    return context_usage;
}

static bool has_room_for_context(const struct broker *broker, const struct member *agent)
{
    gpu_set assigned = agent->job->assigned;
    struct context_usage context_usage = context_usage_of(broker, assigned);

    if (!context_usage.has_suspended && sched_room_for(broker->sched, &agent->request))
        return true;
    return !context_usage.expects_one &&
           context_usage.contexts <= cards_reserve(&broker->cards, gpu_set_next(assigned, -1));
}

/* Returns whether its job is out of the lobby now. */
static bool end_context_wait(struct broker *broker, struct member *agent)
{
    struct job *job = agent->job;

    if (job->awaits_context && !has_room_for_context(broker, agent))
        return false;
    jobs_list_agent(agent, &broker->jobs.agents);
    job->awaits_context = false;
    grants_reconcile(broker, job);
    return true;
}

/* One that has told its usage, or is paced, stays where swaps and paces look for it. */
void placement_review_waiters(struct broker *broker)
{
    struct jobs *jobs = &broker->jobs;
    struct member *member;
    gpu_set full = 0;

    QUEUE_FOREACH (member, &jobs->agents) {
        gpu_set assigned = member->job->assigned;

        if (!member->job->awaits_context || member->state != MEMBER_WAITING)
            continue;
        if (!member->agent.known && member->agent.command == PACE_FREE)
            jobs_list_agent(member, &jobs->context_waiters[gpu_set_next(assigned, -1)]);
        else if (!(full & assigned) && !end_context_wait(broker, member))
            full |= assigned;
    }
    for (int index = 0; index < GPU_MAX; index++) {
        GQueue *waiters = &jobs->context_waiters[index];

        while (waiters->length && !gpu_set_has(full, index) &&
               end_context_wait(broker, waiters->head->data))
            continue;
    }
}
