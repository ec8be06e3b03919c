#include "sched/pace.h"

#define TURN_US 40000
#define SWITCH_US 250000 /* after which a turn begins beside work that has not ended */
#define MEASURE_EVERY_US 2000000
#define MOST_DEBT_US 5000000 /* or a job that was stopped would pay for all that time */

#define CONTENDED_BATCH_MS 20
#define EASY_BATCH_MS 250

struct runners {
    struct pace_runner *const *items;
    size_t count;
};

#define EACH(runner, all)                                        \
    for (struct pace_runner *const *at = (all).items, *(runner); \
         at < (all).items + (all).count && ((runner) = *at); at++)

static bool is_active(const struct pace_runner *runner)
{
    return runner->work != PACE_RESTING;
}

static bool is_draining(const struct pace_runner *runner)
{
    return runner->command == PACE_HOLD && runner->work == PACE_WORKING;
}

/* Runners that have work in flight together are taken to get equal parts. */
static void charge(struct runners all, int64_t elapsed)
{
    unsigned sharers = 0;

    EACH (runner, all)
        sharers += runner->is_charged;
    EACH (runner, all) {
        if (runner->is_charged)
            runner->used += (double)elapsed / sharers / runner->weight;
    }
}

/* Counts usage from the least-served runner, so that resting saves up no more than one turn.
 * Returns whether a runner has woken. */
static bool rebase_usage(struct runners all)
{
    const struct pace_runner *least = NULL;
    bool woken = false;

    EACH (runner, all) {
        if (runner->was_active && (!least || runner->used < least->used))
            least = runner;
    }

    double floor = least ? least->used : 0;
    EACH (runner, all) {
        double lead = least ? (runner->used - floor) * runner->weight : 0;

        if (!runner->was_active && lead < -TURN_US)
            lead = -TURN_US;
        runner->used = (lead < MOST_DEBT_US ? lead : MOST_DEBT_US) / runner->weight;
        woken |= is_active(runner) && !runner->was_active;
        runner->was_active = is_active(runner);
    }
    return woken;
}

static struct pace_runner *find_owner(struct runners all)
{
    EACH (runner, all) {
        if (runner->has_turn)
            return runner;
    }
    return NULL;
}

static struct pace_runner *choose(struct runners all)
{
    struct pace_runner *next = NULL;

    EACH (runner, all) {
        if (is_active(runner) && !is_draining(runner) && (!next || runner->used < next->used))
            next = runner;
    }
    return next;
}

static void hand_over(struct pace *pace, struct runners all, struct pace_runner *next, int64_t now)
{
    bool was_draining = false;

    EACH (runner, all) {
        was_draining |= is_draining(runner);
        runner->has_turn = runner == next;
    }
    pace->measuring = now >= next->measure_at;
    if (pace->measuring)
        next->measure_at = now + MEASURE_EVERY_US;
    /* Work that has outlasted one switch is not waited for again. */
    pace->switching = true;
    pace->due = was_draining ? now : now + SWITCH_US;
}

static void give_commands(struct pace *pace, struct runners all, struct pace_runner *owner,
                          int64_t now)
{
    bool draining = false;

    EACH (runner, all) {
        if (runner != owner)
            runner->command = runner->light && !pace->measuring ? PACE_GO : PACE_HOLD;
        draining |= runner != owner && is_draining(runner);
        runner->batch_ms = runner->light ? EASY_BATCH_MS : CONTENDED_BATCH_MS;
    }
    if (pace->switching && (!draining || now >= pace->due)) {
        pace->switching = false;
        pace->due = now + TURN_US;
    }
    if (!pace->switching)
        owner->command = pace->measuring ? PACE_MEASURE : PACE_GO;
    EACH (runner, all)
        runner->is_charged = is_draining(runner) || (runner == owner && !pace->switching);
}

static void let_all_go(struct runners all)
{
    EACH (runner, all) {
        runner->command = all.count > 1 ? PACE_GO : PACE_FREE;
        runner->batch_ms = EASY_BATCH_MS;
        runner->has_turn = false;
        runner->is_charged = runner->work == PACE_WORKING;
    }
}

int64_t pace_step(struct pace *pace, struct pace_runner *const *runners, size_t count, int64_t now)
{
    struct runners all = {runners, count};
    unsigned active = 0;

    charge(all, now - pace->stepped_at);
    pace->stepped_at = now;

    bool woken = rebase_usage(all);
    struct pace_runner *owner = find_owner(all);
    struct pace_runner *next = choose(all);

    EACH (runner, all)
        active += is_active(runner);
    if (active < 2 || !next) {
        let_all_go(all);
        return INT64_MAX;
    }
    if (!owner || !is_active(owner) ||
        (!pace->switching && (now >= pace->due || (woken && next != owner)))) {
        hand_over(pace, all, next, now);
        owner = next;
    }
    give_commands(pace, all, owner, now);
    return pace->due;
}
