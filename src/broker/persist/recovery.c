#include "broker/persist/recovery.h"

#include "broker/base/log.h"
#include "broker/control/resizes.h"
#include "broker/control/supply.h"
#include "broker/persist/reconnect.h"
#include "common/clock.h"
#include "gpu/assumptions.h"
#include "wire/names.h"

#define REGISTRATION_MS 2000  /* after the last return; clients try once a second */
#define REMOTE_GRACE_MS 30000 /* for a member over TCP, whose presence may be out of sight */
#define LOOK_AGAIN_MS 500
#define LEAST_GAP_MS 20
#define PROBES_A_LOOK 200 /* the kernel takes longer over each, the more presences there are */

struct recovery {
    GArray *absent; /* of members' ids; some may have come back since the last look */
    struct event *timer;
    int64_t began_at;
    int64_t looked_at;
    int64_t last_return; /* or the beginning */
    unsigned awaited;    /* at that time */
    bool awaits_remote;
    unsigned looks;
    int64_t clear_since[GPU_MAX]; /* in ns; 0 while the GPU has a mark that nothing explains */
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

/* A process that was bound in cuInit() never comes back, so its agarun speaks for it. */
static bool may_live_out_of_sight(const struct broker *broker, const struct member *member)
{
    if (member->uid != CONNECTION_NO_UID || member->job->outcome.reported)
        return false;
    return clock_ms() < broker->recovery->began_at + REMOTE_GRACE_MS ||
           (member->state != MEMBER_IDLE && has_launcher(member->job));
}

/* Unless it must be `sure`, the roll is believed. */
static bool is_alive(const struct broker *broker, const struct member *member, bool sure)
{
    bool was_alive = registration_find(&broker->registration, member->job->id, member->id);

    if (was_alive ? !sure : may_live_out_of_sight(broker, member))
        return true;
    return names_member_is_alive(broker->settings->port, member->job->id, member->id);
}

static bool may_have_a_place(const struct member *member)
{
    enum job_phase phase = member->job->lifecycle.saved_phase;

    return member->state == MEMBER_IDLE &&
           (member->launcher || phase == JOB_WAITING || phase == JOB_ON_CPU);
}

/* Returns whether it is still absent. */
static bool look_for(struct broker *broker, uint64_t id, bool sure)
{
    struct member *member = jobs_find_member(&broker->jobs, id);

    if (!member || !member->absent)
        return false;
    if (is_alive(broker, member, sure)) {
        broker->recovery->awaits_remote |=
            member->uid == CONNECTION_NO_UID && may_have_a_place(member);
        return true;
    }
    member->absent = false;
    registration_complete(&broker->registration, id);
    reconnect_lose(broker, member);
    return false;
}

/* The members of a crowd are made sure of by turns. */
static void look_for_absent(struct broker *broker)
{
    GArray *absent = broker->recovery->absent;
    unsigned turns = absent->len / PROBES_A_LOOK + 1;
    unsigned turn = broker->recovery->looks++ % turns;

    broker->recovery->awaits_remote = false;
    for (unsigned i = absent->len; i-- > 0;) {
        if (!look_for(broker, g_array_index(absent, uint64_t, i), i % turns == turn))
            g_array_remove_index_fast(absent, i);
    }
}

static bool registration_goes_on(struct broker *broker)
{
    struct recovery *recovery = broker->recovery;

    if (recovery->awaited != broker->registration.awaited)
        recovery->last_return = clock_ms();
    recovery->awaited = broker->registration.awaited;
    return (recovery->awaited || recovery->awaits_remote) &&
           clock_ms() < recovery->last_return + REGISTRATION_MS;
}

static void look(evutil_socket_t fd, short what, void *context)
{
    struct broker *broker = context;
    struct recovery *recovery = broker->recovery;

    (void)fd;
    (void)what;
    look_for_absent(broker);
    if (broker->registering && !registration_goes_on(broker)) {
        log_line(LOG_EVENT, "the roll has been called, with %u missing", recovery->awaited);
        broker->registering = false;
        supply_update(broker, broker->cards.managed);
    }
    watch_request(&broker->watch, broker->cards.inherited);
    recovery->looked_at = clock_ms();
    if (broker->registering || recovery->absent->len)
        timer_set_us(recovery->timer, LOOK_AGAIN_MS * INT64_C(1000));
}

void recovery_look_soon(struct broker *broker)
{
    const struct recovery *recovery = broker->recovery;
    int64_t gap = LEAST_GAP_MS + recovery->absent->len / 20;

    timer_set_us(recovery->timer, MAX(0, recovery->looked_at + gap - clock_ms()) * 1000);
}

void recovery_note_registered(struct broker *broker, const struct member *member)
{
    if (!broker->registering)
        return;
    registration_complete(&broker->registration, member->id);
    recovery_look_soon(broker);
}

void recovery_expect(struct broker *broker, struct member *member)
{
    member->absent = true;
    g_array_append_val(broker->recovery->absent, member->id);
    recovery_look_soon(broker);
}

void recovery_open(struct broker *broker)
{
    broker->recovery = g_new0(struct recovery, 1);
    broker->recovery->absent = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    broker->recovery->timer = evtimer_new(broker->base, look, broker);
    registration_open(&broker->registration, &broker->cards);
    broker->jobs.last_job = broker->registration.last_job;
    broker->jobs.last_member = broker->registration.last_member;
    broker->registering = true;
}

/* Returns whether any of it has lived to see this broker. */
static bool list_members(struct broker *broker, const struct job *job)
{
    const struct member *member;
    bool lives = false;

    QUEUE_FOREACH (member, &job->members) {
        g_array_append_val(broker->recovery->absent, member->id);
        lives |= member->state == MEMBER_HOLDING || member->state == MEMBER_RELEASING ||
                 is_alive(broker, member, false);
        if (!may_have_a_place(member) && !resizes_is_sizer(broker, member))
            registration_complete(&broker->registration, member->id);
    }
    return lives;
}

void recovery_begin(struct broker *broker)
{
    struct recovery *recovery = broker->recovery;
    struct job *job;

    recovery->began_at = recovery->last_return = clock_ms();
    QUEUE_FOREACH (job, &broker->jobs.all) {
        if (!list_members(broker, job) && !job->outcome.unseen_at)
            job->outcome.unseen_at = -1;
    }
    look_for_absent(broker);
    broker->registering = registration_goes_on(broker);
    if (broker->registering || recovery->absent->len)
        recovery_look_soon(broker);
}

void recovery_close(struct broker *broker)
{
    registration_close(&broker->registration);
    if (!broker->recovery)
        return;
    event_free(broker->recovery->timer);
    g_array_unref(broker->recovery->absent);
    g_free(broker->recovery);
}

struct audit {
    struct broker *broker;
    gpu_set unexplained;
};

/* A mark that is of no member is an MPS server's, which the last job to use it will wait for. */
static bool is_explained(const struct broker *broker, uint64_t id, int gpu)
{
    const struct member *member =
        id ? jobs_find_member(&broker->jobs, id)
           : processes_mps_member(&broker->jobs, broker->sched, gpu, NULL);

    return member && (member->state == MEMBER_HOLDING || member->state == MEMBER_RELEASING) &&
           gpu_set_has(sched_ticket(broker->sched, member->job->id).gpus, gpu);
}

/* Those that can speak for themselves have had the roll call to do it in. */
static void presume(struct broker *broker, uint64_t id)
{
    const struct registration_entry *entry = registration_entry_of(&broker->registration, id);
    struct member *member = entry && !broker->registering ? reconnect_presume(broker, entry) : NULL;

    if (member && !member->absent)
        recovery_expect(broker, member);
}

static void explain_holder(uint64_t id, int gpu, void *context)
{
    struct audit *audit = context;
    struct broker *broker = audit->broker;

    if (!gpu_set_has(broker->cards.inherited, gpu) || is_explained(broker, id, gpu))
        return;
    presume(broker, id);
    if (!is_explained(broker, id, gpu))
        audit->unexplained |= gpu_set_of(gpu);
}

void recovery_audit_holders(struct broker *broker)
{
    int64_t *clear_since = broker->recovery->clear_since;
    struct audit audit = {.broker = broker};

    registration_visit_holders(&broker->cards, explain_holder, &audit);
    GPU_SET_FOREACH (index, broker->cards.inherited) {
        if (gpu_set_has(audit.unexplained, index))
            clear_since[index] = 0;
        else if (!clear_since[index])
            clear_since[index] = clock_ns();
    }
}

/* A process that is ending loses its mark before /proc shows it, and its memory later still. */
static bool may_have_ending_process(const struct broker *broker, int index)
{
    int64_t clear_ms = (clock_ns() - broker->recovery->clear_since[index]) / 1000000;

    return clear_ms < ASSUMED_RELEASE_MS &&
           processes_residents(&broker->processes, index, 0).largest >
               cards_reserve(&broker->cards, index);
}

void recovery_review(struct broker *broker, gpu_set quiet, int64_t asked_at)
{
    quiet &= broker->cards.inherited;
    if (!quiet)
        return;
    recovery_audit_holders(broker);
    GPU_SET_FOREACH (index, quiet) {
        int64_t clear_since = broker->recovery->clear_since[index];

        /* An earlier survey may have missed what the last mark's holder has left. */
        if (clear_since > asked_at && !broker->watch.stalled)
            watch_request(&broker->watch, gpu_set_of(index));
        else if (clear_since && !may_have_ending_process(broker, index))
            cards_take_over(&broker->cards, gpu_set_of(index));
    }
}

bool recovery_is_registering(const struct broker *broker)
{
    return broker->registering;
}
