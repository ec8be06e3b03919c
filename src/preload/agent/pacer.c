#include "preload/agent/pacer.h"

#include "common/clock.h"
#include "preload/contexts.h"
#include "preload/throttle.h"

#define US INT64_C(1000)
#define MS INT64_C(1000000)

#define REST_NS (10 * MS)    /* a process with no launch and no work for this long needs no turn */
#define STUCK_NS (5000 * MS) /* work in flight may be waiting for a launch that is held back */
#define GROWTH 4             /* of a batch over the last, at most */

#define SAMPLES 8
#define SAMPLE_EVERY_NS (2 * MS)
#define BACKLOG_NS (10 * US) /* with less work than this in the queue, the CPU sets the pace */

static struct {
    enum wire_pace command;
    int64_t batch_ns;
    enum wire_work work; /* as the broker was last told */

    int64_t size;       /* of the next batch */
    int64_t granted;    /* the size of the current batch; 0 for none */
    int64_t began_at;   /* that batch */
    int64_t drain_from; /* when it was closed; 0 while it is open */
    bool stuck;         /* the last batch was never seen to end */

    int64_t left_seen; /* the allowance, at the last look */
    int64_t active_at; /* when it last fell, or work was last in flight */

    int64_t bare_fence_ns; /* how long a fence takes with no work before it */
    int64_t samples;
    int64_t backlogs;
    bool measured; /* and the broker has been told */
} pacer = {.size = 1};

/* The broker assumes that a resumed or newly paced process is working, until it reports
 * otherwise. */
void pacer_obey(const struct wire_message *command)
{
    if (pacer.command == WIRE_FREE) {
        /* What was launched freely makes a batch of unknown size. */
        throttle_set(0);
        pacer.granted = 0;
        pacer.drain_from = clock_ns();
        contexts_place_fence();
    }
    if (pacer.command == WIRE_FREE || (pacer.work == WIRE_HELD && command->pace != WIRE_HOLD))
        pacer.work = WIRE_WORKING;
    pacer.command = (enum wire_pace)command->pace;
    pacer.batch_ns = (int64_t)command->span * MS;
    if (pacer.measured)
        pacer.samples = pacer.backlogs = 0;
    pacer.measured = false;
}

/* An older driver waits for the work, and the samples that are missed meanwhile would have found
 * a backlog. */
static bool place_fence(void)
{
    int64_t began = clock_ns();
    bool placed = contexts_place_fence();
    int64_t missed = pacer.command == WIRE_MEASURE ? (clock_ns() - began) / SAMPLE_EVERY_NS : 0;

    pacer.samples += missed;
    pacer.backlogs += missed;
    return placed;
}

/* Returns how long a fence takes to pass, or a little more than `limit`. */
static int64_t time_fence(int64_t limit)
{
    int64_t began = clock_ns();

    if (!place_fence())
        return 0;
    while (!contexts_are_past_fence() && clock_ns() - began <= limit)
        continue;
    return clock_ns() - began;
}

static void calibrate(void)
{
    int64_t bare = time_fence(MS);

    if (bare && (!pacer.bare_fence_ns || bare < pacer.bare_fence_ns))
        pacer.bare_fence_ns = bare;
}

static void report(struct session *session, enum wire_work work, uint64_t load)
{
    struct wire_message message = {.type = WIRE_WORK, .work = work, .load = load};
    struct problem ignored;

    if (work != pacer.work || load)
        link_send(&session->link, &message, &ignored);
    pacer.work = work;
}

static void open_batch(int64_t now)
{
    pacer.left_seen = pacer.granted = pacer.stuck ? THROTTLE_OPEN : pacer.size;
    pacer.began_at = pacer.active_at = now;
    throttle_set(pacer.granted);
}

/* What is captured does not run, so then there is nothing to wait for. */
static void close_batch(int64_t now)
{
    pacer.granted -= throttle_set(0);
    pacer.drain_from = now;
    place_fence();
}

static void size_next_batch(int64_t now)
{
    int64_t fitting = pacer.granted * pacer.batch_ns / (now - pacer.began_at + 1);

    if (pacer.granted)
        pacer.size = fitting < GROWTH * pacer.size ? fitting : GROWTH * pacer.size;
    if (pacer.size < 1)
        pacer.size = 1;
}

/* Returns when to check again, or 0 once the batch has ended. Checks grow rarer over time. */
static int64_t drain(int64_t now)
{
    int64_t waited = now - pacer.drain_from;
    bool done = contexts_are_past_fence();

    if (!done && waited < STUCK_NS && !pacer.stuck) {
        int64_t pause = 100 * US + waited / 64;

        return now + (pause < MS ? pause : MS);
    }
    pacer.stuck = !done;
    size_next_batch(now);
    if (done && (!pacer.bare_fence_ns || pacer.command == WIRE_MEASURE))
        calibrate();
    pacer.granted = pacer.drain_from = 0;
    pacer.active_at = now;
    return 0;
}

static bool has_backlog(void)
{
    int64_t limit = 2 * pacer.bare_fence_ns + BACKLOG_NS;

    return time_fence(limit) > limit;
}

static void sample(struct session *session)
{
    if (has_backlog())
        pacer.backlogs++;
    pacer.measured = ++pacer.samples >= SAMPLES;
    if (pacer.measured)
        report(session, pacer.work, 1 + (uint64_t)(pacer.backlogs * 100 / pacer.samples));
}

/* Returns when to look again, or 0 if the batch should be closed. */
static int64_t watch_batch(int64_t now)
{
    int64_t left = throttle_allowance;

    if (pacer.command == WIRE_HOLD || throttle_has_callers() ||
        now - pacer.began_at > 2 * pacer.batch_ns)
        return 0;
    if (left != pacer.left_seen)
        pacer.active_at = now;
    pacer.left_seen = left;
    return now - pacer.active_at < REST_NS / 2 ? now + REST_NS / 4 : 0;
}

static int64_t between_batches(struct session *session, int64_t now)
{
    bool calls = throttle_has_callers();

    if (calls && pacer.command != WIRE_HOLD) {
        report(session, WIRE_WORKING, 0);
        open_batch(now);
        return now;
    }
    if (!calls && (pacer.work == WIRE_RESTING || now - pacer.active_at >= REST_NS / 2)) {
        report(session, WIRE_RESTING, 0);
        return CLOCK_NEVER;
    }
    if (pacer.command == WIRE_HOLD)
        report(session, WIRE_HELD, 0);
    return calls ? CLOCK_NEVER : pacer.active_at + REST_NS / 2;
}

static int64_t advance(struct session *session, int64_t now)
{
    int64_t due = pacer.granted && !pacer.drain_from ? watch_batch(now) : 0;

    if (!due && pacer.granted && !pacer.drain_from)
        close_batch(now);
    if (!due && pacer.drain_from)
        due = drain(clock_ns());
    return due ? due : between_batches(session, now);
}

void pacer_reset(void)
{
    pacer.command = WIRE_FREE;
    pacer.work = WIRE_RESTING;
}

int64_t pacer_step(struct session *session)
{
    static int64_t sample_due;
    int64_t now = clock_ns();

    if (pacer.command == WIRE_FREE || session->link.fd < 0) {
        if (throttle_allowance < THROTTLE_OPEN / 2)
            throttle_set(THROTTLE_OPEN);
        pacer.command = WIRE_FREE;
        return CLOCK_NEVER;
    }

    int64_t due = advance(session, now);
    if (pacer.command != WIRE_MEASURE || pacer.measured || pacer.work != WIRE_WORKING)
        return due;
    if (now >= sample_due) {
        sample(session);
        sample_due = now + SAMPLE_EVERY_NS;
    }
    return due < sample_due ? due : sample_due;
}
