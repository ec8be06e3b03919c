#include "broker/control/placement.h"

#include <string.h>

#include "broker/jobs/foreign.h"
#include "broker/jobs/grants.h"
#include "broker/jobs/notify.h"
#include "common/clock.h"

#define LASTING_WEIGHT 4     /* of a job that will not make room, against one that will */
#define HINDRANCE_WEIGHT 1e9 /* more than any crowd */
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
static void count_crowds(struct broker *broker)
{
    struct crowd *crowds = broker->crowds;
    const struct job *job;

    if (clock_ms() - broker->crowds_counted_at < broker->jobs.all.length / JOBS_COUNTED_A_MS)
        return;
    broker->crowds_counted_at = clock_ms();
    memset(crowds, 0, sizeof broker->crowds);
    QUEUE_FOREACH (job, &broker->jobs.all) {
        struct sched_ticket ticket = sched_ticket(broker->sched, job->id);
        gpu_set home = job_home(job);

        GPU_SET_FOREACH (index, home)
            crowds[index].swapping += part_of(broker, job->demand, index);
        GPU_SET_FOREACH (index, home ? 0 : ticket.gpus)
            crowds[index].lasting += part_of(broker, ticket.request.demand, index);
    }
}

/* What keeps a job off a GPU besides other jobs, by how long that is likely to last. */
enum hindrance {
    UNHINDERED,
    RECOVERING,
    FOREIGNERS,
    DRAINED,
    FAILED,
};

static enum hindrance hindrance_of(const struct broker *broker, const struct sched_request *request,
                                   int index)
{
    const struct cards *cards = &broker->cards;

    if (gpu_set_has(cards->failed, index) || cards->machine->gpus[index].prohibited)
        return FAILED;
    if (gpu_set_has(cards->drained, index))
        return DRAINED;
    if (sched_is_unhindered(broker->sched, request))
        return UNHINDERED;
    return foreigners_block(broker, index) ||
                   !(broker->calling_roll || gpu_set_has(cards->inherited, index))
               ? FOREIGNERS
               : RECOVERING;
}

static double foreign_part(const struct broker *broker, int index)
{
    struct sched_gpu gpu = {.memory = broker->cards.machine->gpus[index].memory};

    foreigners_adjust(broker, index, &gpu);
    return gpu.memory ? (double)gpu.foreign / (double)gpu.memory : 0;
}

/* Lower is better: the fullest GPU that still has room, and else the least crowded. */
static double score(const struct broker *broker, const struct sched_request *request, int index)
{
    struct crowd crowd = broker->crowds[index];
    double taken = crowd.swapping + crowd.lasting;
    double foreign = foreign_part(broker, index);
    double base = HINDRANCE_WEIGHT * hindrance_of(broker, request, index);

    if (taken + foreign + part_of(broker, request->demand, index) <= 1)
        return base - taken;
    return base + crowd.swapping + foreign + LASTING_WEIGHT * crowd.lasting;
}

static gpu_set choose_home(struct broker *broker, const struct job *job,
                           struct sched_request request)
{
    gpu_set eligible = request.eligible;
    gpu_set held = sched_ticket(broker->sched, job->id).gpus;
    double least = G_MAXDOUBLE;
    gpu_set best = 0;

    count_crowds(broker);
    GPU_SET_FOREACH (index, held ? held : eligible) {
        request.eligible = gpu_set_of(index);

        double own = score(broker, &request, index);
        if (own < least && sched_could_fit(broker->sched, &request)) {
            least = own;
            best = request.eligible;
        }
    }
    GPU_SET_FOREACH (index, best)
        broker->crowds[index].swapping += part_of(broker, request.demand, index);
    return best;
}

/* The job's ticket is left for the caller to reconcile, so that an agent can take it over. */
static void move_in(struct broker *broker, struct job *job, gpu_set home, struct demand demand)
{
    struct member *member;

    job->home = home;
    job->demand = demand;
    QUEUE_FOREACH (member, &job->members) {
        if (member->role != WIRE_RIDER)
            continue;
        if (member->state == MEMBER_STANDBY) {
            jobs_set_state(&broker->jobs, member, MEMBER_IDLE);
            standing_tell_offered(member, home);
        } else if (member->state == MEMBER_WAITING || member->state == MEMBER_HOLDING) {
            jobs_set_state(&broker->jobs, member, MEMBER_RIDING);
            standing_tell(broker, member);
        }
    }
}

/* It may take the margin, having perhaps done so before it was parked. */
static uint64_t room_to_return(const struct broker *broker, const struct job *job)
{
    struct job_footprint footprint = job_footprint(job);
    uint64_t size = footprint.parked ? footprint.memory + footprint.fixed : 0;

    return size - MIN(size, broker->policy.foreign_margin);
}

static void queue_agent(struct broker *broker, struct member *member, struct sched_request *request)
{
    struct job *job = member->job;
    bool has_place = job_member(job, MEMBER_WAITING) && !job->in_lobby;

    member->agent.swaps = true;
    request->brings = room_to_return(broker, job);
    if (sched_ticket(broker->sched, job->id).state != SCHED_GRANTED && !has_place)
        job->in_lobby = !job_footprint(job).known;
    grants_ask(broker, member, WIRE_WAIT, request);
    homes_review_lobby(broker);
}

bool homes_ask(struct broker *broker, struct member *member, enum wire_manner manner,
               struct sched_request *request)
{
    struct job *job = member->job;
    bool settles = manner == WIRE_LODGE || member->role == WIRE_AGENT;
    gpu_set home = job_home(job);
    bool moves_in = !home && settles;

    if (!home && !settles)
        return false;
    if (moves_in)
        home = choose_home(broker, job, *request);
    if (!(request->eligible & home) || demand_count(request->demand) > 1) {
        standing_refuse(member, WIRE_REFUSED,
                        "a job that swaps has one GPU, and a request from inside it must fit in "
                        "that; run it without --swap");
        return true;
    }
    request->eligible = home;
    if (moves_in)
        move_in(broker, job, home, request->demand);
    if (member->role == WIRE_AGENT)
        queue_agent(broker, member, request);
    else if (member->role != WIRE_RIDER)
        return false;
    else if (manner == WIRE_STANDBY && member->state == MEMBER_IDLE)
        standing_tell_offered(member, home);
    else
        jobs_set_state(&broker->jobs, member, MEMBER_RIDING);
    grants_reconcile(broker, job);
    return true;
}

struct household {
    uint64_t contexts;
    bool expects_one; /* whose context has not been measured yet */
    bool has_parked;
};

static struct household household_of(const struct broker *broker, gpu_set home)
{
    uint64_t reserve = cards_reserve(&broker->cards, gpu_set_next(home, -1));
    struct household household = {0};
    const struct member *member;

    QUEUE_FOREACH (member, &broker->jobs.agents) {
        const struct job *job = member->job;
        struct job_footprint footprint = job_footprint(job);

        if (!member->agent.swaps || job->home != home || job->in_lobby)
            continue;
        /* One that is too large to be parked leaves nothing behind. */
        household.contexts += footprint.fixed <= reserve ? member->agent.fixed : 0;
        household.expects_one |= !footprint.known && member->state != MEMBER_IDLE;
        household.has_parked |= member->agent.parked;
    }
    return household;
}

static bool may_leave_lobby(const struct broker *broker, const struct member *agent)
{
    gpu_set home = agent->job->home;
    struct household household = household_of(broker, home);

    if (!household.has_parked && sched_room_for(broker->sched, &agent->request))
        return true;
    return !household.expects_one &&
           household.contexts <= cards_reserve(&broker->cards, gpu_set_next(home, -1));
}

/* Returns whether its job is out of the lobby now. */
static bool try_door(struct broker *broker, struct member *agent)
{
    struct job *job = agent->job;

    if (job->in_lobby && !may_leave_lobby(broker, agent))
        return false;
    jobs_list_agent(agent, &broker->jobs.agents);
    job->in_lobby = false;
    grants_reconcile(broker, job);
    return true;
}

/* One that has told its usage, or is paced, stays where swaps and paces look for it. */
void homes_review_lobby(struct broker *broker)
{
    struct jobs *jobs = &broker->jobs;
    struct member *member;
    gpu_set full = 0;

    QUEUE_FOREACH (member, &jobs->agents) {
        gpu_set home = member->job->home;

        if (!member->job->in_lobby || member->state != MEMBER_WAITING)
            continue;
        if (!member->agent.known && member->agent.order == PACE_FREE)
            jobs_list_agent(member, &jobs->lobbies[gpu_set_next(home, -1)]);
        else if (!(full & home) && !try_door(broker, member))
            full |= home;
    }
    for (int index = 0; index < GPU_MAX; index++) {
        GQueue *lobby = &jobs->lobbies[index];

        while (lobby->length && !gpu_set_has(full, index) && try_door(broker, lobby->head->data))
            continue;
    }
}
