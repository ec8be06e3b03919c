#include "broker/persist/recovery.h"

#include "broker/base/log.h"
#include "broker/base/timer.h"
#include "broker/control/resizes.h"
#include "broker/control/supply.h"
#include "broker/jobs/lifecycle.h"
#include "broker/jobs/outcome.h"
#include "common/clock.h"
#include "gpu/assumptions.h"
#include "wire/names.h"

#define REGISTRATION_MS 2000  /* after the last reconnection; clients try once a second */
#define REMOTE_GRACE_MS 30000 /* for a member over TCP, whose sockets may be invisible */
#define LOOK_AGAIN_MS 500
#define LEAST_GAP_MS 20
#define PROBES_A_LOOK 200 /* each takes longer, the more sockets there are */

struct recovery {
    struct jobs *jobs;
    struct reconnect *reconnect;
    struct registration *registration;
    GArray *absent; /* of members' ids; some may have reconnected since the last look */
    struct event *timer;
    int64_t began_at;
    int64_t looked_at;
    int64_t last_return; /* or the beginning */
    unsigned awaited;    /* at that time */
    bool awaits_remote;
    unsigned looks;
    int64_t clear_since[GPU_MAX]; /* in ns; 0 while the GPU has an unexplained holder socket */
};

static bool has_launcher(const struct job *job)
{
    const struct member *member;

    QUEUE_FOREACH (member, &job->members) {
        if (member->launcher && member->connection)
            return true;
    }
    return false;
}

/* A process that was bound in cuInit() never reconnects, so it counts as alive while its agarun
 * is. */
static bool may_live_out_of_sight(const struct recovery *recovery, const struct member *member)
{
    if (member->uid != CONNECTION_NO_UID || member->job->outcome.reported)
        return false;
    return clock_ms() < recovery->began_at + REMOTE_GRACE_MS ||
           (member->state != MEMBER_IDLE && has_launcher(member->job));
}

/* Probes the member's liveness socket only if it must be `sure`, or the registration lacks the
 * member. */
static bool is_alive(const struct recovery *recovery, const struct member *member, bool sure)
{
    bool was_alive = registration_find(recovery->registration, member->job->id, member->id);

    if (was_alive ? !sure : may_live_out_of_sight(recovery, member))
        return true;
    return names_member_is_alive(recovery->jobs->cards->port, member->job->id, member->id);
}

static bool may_have_a_place(const struct member *member)
{
    enum phase phase = member->job->lifecycle.saved_phase;

    return member->state == MEMBER_IDLE &&
           (member->launcher || phase == PHASE_WAITING || phase == PHASE_CPU);
}

/* Returns whether the member is still absent. */
static bool look_for(struct recovery *recovery, uint64_t id, bool sure)
{
    struct member *member = jobs_find_member(recovery->jobs, id);

    if (!member || !member->absent)
        return false;
    if (is_alive(recovery, member, sure)) {
        recovery->awaits_remote |= member->uid == CONNECTION_NO_UID && may_have_a_place(member);
        return true;
    }
    member->absent = false;
    registration_complete(recovery->registration, id);
    reconnect_lose(recovery->reconnect, member);
    return false;
}

/* When many members are absent, each look probes only some of them, in turn. */
static void look_for_absent(struct recovery *recovery)
{
    GArray *absent = recovery->absent;
    unsigned turns = absent->len / PROBES_A_LOOK + 1;
    unsigned turn = recovery->looks++ % turns;

    recovery->awaits_remote = false;
    for (unsigned i = absent->len; i-- > 0;) {
        if (!look_for(recovery, g_array_index(absent, uint64_t, i), i % turns == turn))
            g_array_remove_index_fast(absent, i);
    }
}

static bool registration_goes_on(struct recovery *recovery)
{
    if (recovery->awaited != recovery->registration->awaited)
        recovery->last_return = clock_ms();
    recovery->awaited = recovery->registration->awaited;
    return (recovery->awaited || recovery->awaits_remote) &&
           clock_ms() < recovery->last_return + REGISTRATION_MS;
}

static void look(TIMER_UNUSED, void *context)
{
    struct recovery *recovery = context;
    struct jobs *jobs = recovery->jobs;

    look_for_absent(recovery);
    if (jobs->registering && !registration_goes_on(recovery)) {
        log_line(LOG_EVENT, "registration has ended, with %u missing", recovery->awaited);
        jobs->registering = false;
        supply_update(jobs, jobs->cards->managed);
    }
    watch_request(jobs->watch, jobs->cards->inherited);
    recovery->looked_at = clock_ms();
    if (jobs->registering || recovery->absent->len)
        timer_set_us(recovery->timer, LOOK_AGAIN_MS * INT64_C(1000));
}

void recovery_look_soon(struct recovery *recovery)
{
    int64_t gap = LEAST_GAP_MS + recovery->absent->len / 20;

    timer_set_us(recovery->timer, MAX(0, recovery->looked_at + gap - clock_ms()) * 1000);
}

void recovery_note_registered(struct recovery *recovery, const struct member *member)
{
    if (!recovery->jobs->registering)
        return;
    registration_complete(recovery->registration, member->id);
    recovery_look_soon(recovery);
}

void recovery_expect(struct recovery *recovery, struct member *member)
{
    member->absent = true;
    lifecycle_update(recovery->jobs, member->job);
    g_array_append_val(recovery->absent, member->id);
    recovery_look_soon(recovery);
}

struct recovery *recovery_open(struct reconnect *reconnect)
{
    struct recovery *recovery = g_new0(struct recovery, 1);
    struct registration *registration = &reconnect->registration;
    struct jobs *jobs = reconnect->jobs;

    recovery->jobs = jobs;
    recovery->reconnect = reconnect;
    recovery->registration = registration;
    recovery->absent = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    recovery->timer = evtimer_new(jobs->loop, look, recovery);
    registration_open(registration, jobs->cards);
    jobs->last_job = registration->last_job;
    jobs->last_member = registration->last_member;
    jobs->registering = true;
    return recovery;
}

/* Adds the job's members to the absent ones. Returns whether any is alive. */
static bool list_members(struct recovery *recovery, const struct job *job)
{
    const struct member *member;
    bool lives = false;

    QUEUE_FOREACH (member, &job->members) {
        g_array_append_val(recovery->absent, member->id);
        lives |= member_has_gpus(member) || is_alive(recovery, member, false);
        if (!may_have_a_place(member) && !resizes_is_sizer(recovery->jobs, member))
            registration_complete(recovery->registration, member->id);
    }
    return lives;
}

void recovery_begin(struct recovery *recovery)
{
    struct job *job;

    recovery->began_at = recovery->last_return = clock_ms();
    QUEUE_FOREACH (job, &recovery->jobs->all) {
        if (!list_members(recovery, job))
            outcome_note_unseen_end(job);
    }
    look_for_absent(recovery);
    recovery->jobs->registering = registration_goes_on(recovery);
    if (recovery->jobs->registering || recovery->absent->len)
        recovery_look_soon(recovery);
}

void recovery_close(struct recovery *recovery)
{
    if (!recovery)
        return;
    registration_close(recovery->registration);
    event_free(recovery->timer);
    g_array_unref(recovery->absent);
    g_free(recovery);
}

struct audit {
    struct recovery *recovery;
    gpu_set unexplained;
};

/* A holder socket without a member is an MPS server's. The last job to use the server waits for
 * it. */
static bool is_explained(const struct jobs *jobs, uint64_t id, int gpu)
{
    const struct member *member =
        id ? jobs_find_member(jobs, id) : processes_mps_member(jobs, gpu, NULL);

    return member && member_has_gpus(member) &&
           gpu_set_has(sched_ticket(jobs->sched, member->job->id).gpus, gpu);
}

/* Presumes nothing during registration, while a member may still claim its GPUs itself. */
static void presume(struct recovery *recovery, uint64_t id)
{
    const struct registration_entry *entry = registration_entry_of(recovery->registration, id);
    struct member *member =
        entry && !recovery->jobs->registering ? reconnect_presume(recovery->jobs, entry) : NULL;

    if (member && !member->absent)
        recovery_expect(recovery, member);
}

static void explain_holder(uint64_t id, int gpu, void *context)
{
    struct audit *audit = context;
    struct recovery *recovery = audit->recovery;

    if (!gpu_set_has(recovery->jobs->cards->inherited, gpu) ||
        is_explained(recovery->jobs, id, gpu))
        return;
    presume(recovery, id);
    if (!is_explained(recovery->jobs, id, gpu))
        audit->unexplained |= gpu_set_of(gpu);
}

void recovery_audit_holders(struct recovery *recovery)
{
    int64_t *clear_since = recovery->clear_since;
    struct audit audit = {.recovery = recovery};

    registration_visit_holders(recovery->jobs->cards, explain_holder, &audit);
    GPU_SET_FOREACH (index, recovery->jobs->cards->inherited) {
        if (gpu_set_has(audit.unexplained, index))
            clear_since[index] = 0;
        else if (!clear_since[index])
            clear_since[index] = clock_ns();
    }
}

/* An ending process loses its holder socket before /proc shows the end, and its memory later
 * still. */
static bool may_have_ending_process(const struct recovery *recovery, int index)
{
    int64_t clear_ms = (clock_ns() - recovery->clear_since[index]) / 1000000;

    return clear_ms < ASSUMED_RELEASE_MS &&
           processes_residents(&recovery->jobs->processes, index, 0).largest >
               cards_reserve(recovery->jobs->cards, index);
}

void recovery_review(struct recovery *recovery, gpu_set quiet, int64_t asked_at)
{
    struct jobs *jobs = recovery->jobs;

    quiet &= jobs->cards->inherited;
    if (!quiet)
        return;
    recovery_audit_holders(recovery);
    GPU_SET_FOREACH (index, quiet) {
        int64_t clear_since = recovery->clear_since[index];

        /* An earlier survey may have missed what the last holder left behind. */
        if (clear_since > asked_at && !jobs->watch->stalled)
            watch_request(jobs->watch, gpu_set_of(index));
        else if (clear_since && !may_have_ending_process(recovery, index))
            cards_take_over(jobs->cards, gpu_set_of(index));
    }
}
