#include "broker/control/suspend.h"

#include <inttypes.h>

#include "broker/base/log.h"
#include "broker/base/usage.h"
#include "broker/control/placement.h"
#include "broker/jobs/grants.h"
#include "common/clock.h"

#define LEAST_IDLE_MS 100
#define LEAST_TURN_MS 1000
#define EXCHANGES_A_TURN 25 /* so that they take under 5% of the time, with an error to spare */
#define LEAST_RETRY_MS 50
#define MOST_RETRY_MS 3000
#define ANSWER_MS 15000 /* and the time of the copy, after which others are asked */
#define LONGEST_COPY_MS 3600000
#define PREEMPTORS_MAX 256

struct review {
    struct broker *broker;
    int64_t now;
    int64_t due;
    GArray *victims;    /* jobs that have been told to park */
    GPtrArray *holders; /* that could be */
};

static void note_due(struct review *review, int64_t time)
{
    if (time > review->now)
        review->due = MIN(review->due, time);
}

/* The first queued job that could use one of `gpus`, and is granted only if these leave too. */
static struct job *preemptor_from(const struct review *review, const GPtrArray *jobs, gpu_set gpus)
{
    const struct broker *broker = review->broker;
    g_autoptr(GArray) victims = g_array_copy(review->victims);
    uint64_t anyway[PREEMPTORS_MAX];
    uint64_t then[PREEMPTORS_MAX];
    size_t anyway_count = sched_forecast(broker->sched, (uint64_t *)victims->data, victims->len,
                                         anyway, PREEMPTORS_MAX);

    for (unsigned i = 0; i < jobs->len; i++)
        g_array_append_val(victims, ((struct job *)jobs->pdata[i])->id);

    size_t count = sched_forecast(broker->sched, (uint64_t *)victims->data, victims->len, then,
                                  PREEMPTORS_MAX);
    for (size_t i = 0; i < count; i++) {
        size_t same = 0;

        while (same < anyway_count && anyway[same] != then[i])
            same++;
        if (same == anyway_count && (sched_ticket(broker->sched, then[i]).request.eligible & gpus))
            return jobs_find(&broker->jobs, then[i]);
    }
    return NULL;
}

static const char *find_obstacle(const struct broker *broker, const struct job *job)
{
    const struct member *member;

    if (broker->cards.machine->gpus[gpu_set_next(job->assigned, -1)].exclusive)
        return "its GPU is in exclusive-process mode";
    QUEUE_FOREACH (member, &job->members) {
        if (member->state == MEMBER_HOLDING && member->role != WIRE_AGENT)
            return "a part of it runs under --hold";
        if (member->agent.obstacle == WIRE_SHARES_MEMORY)
            return "it shares GPU memory with another process or device";
        if (member->agent.obstacle == WIRE_UNKNOWN_CALL)
            return "it calls a function of the driver that is newer than AGA";
        if (member->agent.obstacle >= WIRE_FAILED)
            return "its memory could not be copied";
    }
    return NULL;
}

/* An agent that asks while the others of its job are parking waits for the outcome. */
static void let_waiting_agents_in(struct broker *broker, struct job *job)
{
    struct member *member;

    QUEUE_FOREACH (member, &job->members) {
        if (member->state == MEMBER_WAITING)
            grants_admit(broker, member);
    }
}

static void sort_holder(struct review *review, struct job *job)
{
    int64_t overdue_at = job->suspending_since + ANSWER_MS + 4 * job_footprint(job).copy_ms;

    job->stays_because = find_obstacle(review->broker, job);
    if (!job_is_suspending(job)) {
        let_waiting_agents_in(review->broker, job);
        if (!job->stays_because && job_footprint(job).known && !job_member(job, MEMBER_RELEASING))
            g_ptr_array_add(review->holders, job);
    } else if (review->now < overdue_at) {
        g_array_append_val(review->victims, job->id);
        note_due(review, overdue_at);
    } else {
        job->stays_because = "it does not answer; see whether it is stopped";
    }
}

static bool is_holding_agent(const struct member *member)
{
    return member->agent.swaps && member->connection && member->state == MEMBER_HOLDING;
}

static void sort_holders(struct review *review)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    const struct member *member;

    QUEUE_FOREACH (member, &review->broker->jobs.agents) {
        if (is_holding_agent(member) && g_hash_table_add(seen, member->job))
            sort_holder(review, member->job);
    }
}

static int64_t exchange_ms(const struct job *job, const struct job *preemptor)
{
    return job_footprint(job).copy_ms + job_footprint(preemptor).copy_ms;
}

static void tell_wanted(struct job *job, int64_t idle_ms)
{
    struct member *member;

    QUEUE_FOREACH (member, &job->members) {
        if (!is_holding_agent(member) || member->agent.idle_ms == idle_ms)
            continue;
        member->agent.idle_ms = idle_ms;
        member->agent.idle = false;
        connection_send(member->connection,
                        &(struct wire_message){.type = WIRE_WANTED, .span = (uint64_t)idle_ms});
    }
}

static bool is_idle(const struct job *job)
{
    const struct member *member;

    QUEUE_FOREACH (member, &job->members) {
        if (is_holding_agent(member) && !member->agent.idle)
            return false;
    }
    return true;
}

/* A newcomer has nothing to bring in yet, but the holder will have to come back. */
static int64_t end_of_turn(const struct job *job, const struct job *preemptor)
{
    int64_t exchange = MAX(exchange_ms(job, preemptor), exchange_ms(job, job));

    return job->changed_at / 1000000 + MAX(LEAST_TURN_MS, EXCHANGES_A_TURN * exchange);
}

/* Tells the holder whether it is in somebody's way, and returns whether it should give way now. */
static bool is_ready(struct review *review, struct job *job)
{
    const struct job *preemptor = preemptor_from(review, review->holders, job->assigned);

    tell_wanted(job, preemptor ? MAX(LEAST_IDLE_MS, exchange_ms(job, preemptor)) : 0);
    if (!preemptor)
        return false;

    int64_t ready_at = job->ask_again_at;
    if (!is_idle(job))
        ready_at = job_swaps(preemptor) ? MAX(ready_at, end_of_turn(job, preemptor)) : INT64_MAX;
    note_due(review, ready_at);
    return ready_at <= review->now;
}

/* Leaves in `jobs` only those that the gainer needs gone, sparing the busy ones first. */
static void spare(const struct review *review, GPtrArray *jobs, const struct job *preemptor)
{
    for (int idle = 0; idle < 2; idle++) {
        for (unsigned i = jobs->len; i-- > 0;) {
            struct job *job = jobs->pdata[i];

            if (is_idle(job) != idle)
                continue;
            g_ptr_array_remove_index(jobs, i);
            if (preemptor_from(review, jobs, UINT64_MAX) != preemptor)
                g_ptr_array_insert(jobs, (int)i, job);
        }
    }
}

/* What would be on the job's GPU outside every grant, once these jobs have made room. */
static uint64_t left_behind(const struct broker *broker, const GPtrArray *jobs,
                            const struct job *preemptor, int index)
{
    const struct member *member;
    uint64_t total = 0;

    QUEUE_FOREACH (member, &broker->jobs.agents) {
        bool away = !is_holding_agent(member) || member->agent.suspending ||
                    g_ptr_array_find((GPtrArray *)jobs, member->job, NULL);

        if (away && member->job != preemptor && member->job->assigned == gpu_set_of(index))
            total += member->agent.fixed;
    }
    for (size_t i = 0; i < broker->processes.count; i++) {
        const struct gpu_process *process = &broker->processes.entries[i];
        const struct job *owner = jobs_find(&broker->jobs, process->job);

        if (process->gpu == index && process->kind == GPU_PROCESS_RESIDENT && owner != preemptor &&
            owner && !owner->assigned)
            total += process->memory;
    }
    return total;
}

/* One that has taken the reserve too could not come back beside the contexts of others, who would
 * wait for it in turn. */
static const char *judge_size(const struct broker *broker, struct job_footprint footprint,
                              int index)
{
    uint64_t reserve = cards_reserve(&broker->cards, index);

    if (footprint.fixed > reserve)
        return "too much of its memory cannot be moved (contexts, pools, arrays, managed memory or "
               "its own mappings)";
    if (footprint.memory + footprint.fixed + reserve > broker->cards.machine->gpus[index].memory)
        return "it uses the reserve, and might not fit again; cap it with --gpus 0.99";
    return NULL;
}

/* The gainer's own copy is counted already, and stays so until it is back on the GPU. Returns the
 * job that must stay, if any. */
static struct job *find_ineligible(const struct broker *broker, const GPtrArray *jobs,
                                   const struct job *preemptor)
{
    uint64_t set_aside = suspend_host_memory(broker);
    uint64_t room = broker->swap_budget > set_aside ? broker->swap_budget - set_aside : 0;
    uint64_t available = usage_available_memory();

    room = MIN(room, available);
    for (unsigned i = 0; i < jobs->len; i++) {
        struct job *job = jobs->pdata[i];
        struct job_footprint footprint = job_footprint(job);
        int index = gpu_set_next(job->assigned, -1);
        const char *too_large = judge_size(broker, footprint, index);

        if (too_large)
            job->stays_because = too_large;
        else if (left_behind(broker, jobs, preemptor, index) > cards_reserve(&broker->cards, index))
            job->stays_because = "its GPU has no room for another context to be left behind";
        else if (footprint.memory > room)
            job->stays_because = "the host has too little memory to park it in";
        /* Its turn may have ended for a job that swaps, and the room now go to another. */
        if (job->stays_because || (!is_idle(job) && !job_swaps(preemptor)))
            return job;
        room -= footprint.memory;
    }
    return NULL;
}

static void ask_to_suspend(struct review *review, struct job *job, const struct job *preemptor)
{
    bool idle = is_idle(job);
    struct member *member;

    log_line(LOG_EVENT, "job %" PRIu64 " is to park %s for job %" PRIu64 ", %s", job->id,
             quantity_size(job_footprint(job).memory).text, preemptor->id,
             idle ? "being idle" : "at the end of its turn");
    job->suspending_since = review->now;
    g_array_append_val(review->victims, job->id);
    note_due(review, review->now + ANSWER_MS);
    QUEUE_FOREACH (member, &job->members) {
        if (!is_holding_agent(member))
            continue;
        member->agent.suspending = true;
        connection_send(member->connection, &(struct wire_message){.type = WIRE_SWAP_OUT,
                                                                   .memory = member->agent.memory,
                                                                   .fixed = member->agent.fixed,
                                                                   .idle = idle});
    }
}

/* Each round takes at least one job out of `ready`. */
static void make_room(struct review *review, GPtrArray *ready)
{
    for (const struct job *preemptor; (preemptor = preemptor_from(review, ready, UINT64_MAX));) {
        g_autoptr(GPtrArray) needed = g_ptr_array_copy(ready, NULL, NULL);

        spare(review, needed, preemptor);

        struct job *ineligible = find_ineligible(review->broker, needed, preemptor);
        if (ineligible) {
            g_ptr_array_remove(ready, ineligible);
            continue;
        }
        for (unsigned i = 0; i < needed->len; i++) {
            ask_to_suspend(review, needed->pdata[i], preemptor);
            g_ptr_array_remove(ready, needed->pdata[i]);
        }
    }
}

static void review_all(evutil_socket_t fd, short what, void *context)
{
    g_autoptr(GArray) victims = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    g_autoptr(GPtrArray) holders = g_ptr_array_new();
    g_autoptr(GPtrArray) ready = g_ptr_array_new();
    struct review review = {context, clock_ms(), INT64_MAX, victims, holders};

    (void)fd;
    (void)what;
    placement_review_waiters(review.broker);
    sort_holders(&review);
    for (unsigned i = 0; i < holders->len; i++) {
        if (is_ready(&review, holders->pdata[i]))
            g_ptr_array_add(ready, holders->pdata[i]);
    }
    if (ready->len)
        make_room(&review, ready);
    if (review.due != INT64_MAX)
        timer_set_us(review.broker->suspend_timer, (review.due - review.now) * 1000);
}

void suspend_open(struct broker *broker)
{
    uint64_t budget = broker->settings->swap_memory;

    broker->swap_budget = budget ? budget : usage_host_memory() / 2;
    broker->suspend_timer = evtimer_new(broker->base, review_all, broker);
}

void suspend_close(struct broker *broker)
{
    event_free(broker->suspend_timer);
}

/* A refusal that held the job up for long must not soon be repeated. One that came too late was
 * from a job that was stopped. */
static void note_refusal(struct job *job)
{
    int64_t now = clock_ms();
    int64_t took = now - job->suspending_since;

    job->retry_ms = CLAMP(2 * job->retry_ms, LEAST_RETRY_MS, MOST_RETRY_MS);
    job->ask_again_at = now + MAX(job->retry_ms, took < ANSWER_MS ? EXCHANGES_A_TURN * took : 0);
}

/* No card has this much, and sums of it cannot overflow. */
static uint64_t plausible(uint64_t figure)
{
    return MIN(figure, UINT64_C(1) << 44);
}

void suspend_note_usage(struct broker *broker, struct member *member,
                        const struct wire_message *usage)
{
    struct agent *agent = &member->agent;
    bool answers = usage->swapped_out || usage->obstacle;

    /* Until it answers, what was set aside for it stands. */
    if (agent->suspending && !answers)
        return;
    if (agent->suspending && !usage->swapped_out)
        note_refusal(member->job);
    if (usage->swapped_out)
        member->job->retry_ms = 0;
    jobs_list_agent(member, &broker->jobs.agents);
    agent->known = true;
    agent->memory = plausible(usage->memory);
    agent->fixed = plausible(usage->fixed);
    agent->copy_ms = (int64_t)MIN(usage->span, LONGEST_COPY_MS);
    agent->idle = usage->idle;
    agent->suspended = usage->swapped_out;
    agent->obstacle = usage->obstacle;
    /* One that has parked is parking until its release, which follows. */
    agent->suspending &= agent->suspended;
    event_active(broker->suspend_timer, EV_TIMEOUT, 0);
}

uint64_t suspend_host_memory(const struct broker *broker)
{
    const struct member *member;
    uint64_t total = 0;

    QUEUE_FOREACH (member, &broker->jobs.agents)
        total += member->agent.suspended || member->agent.suspending ? member->agent.memory : 0;
    return total;
}
