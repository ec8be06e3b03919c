#include "sched/pace.h"

#define TURN_US 40000
#define SWITCH_US 250000 /* after which a turn begins beside work that has not ended */
#define MEASURE_EVERY_US 2000000
#define MOST_DEBT_US 5000000 /* or a job that was stopped would pay for all that time */

#define CONTENDED_BATCH_MS 20
#define EASY_BATCH_MS 250

struct field {
    struct pace_runner *const *runners;
    size_t count;
};

#define EACH(runner, field)                                          \
    for (struct pace_runner *const *at = (field).runners, *(runner); \
         at < (field).runners + (field).count && ((runner) = *at); at++)

static bool is_active(const struct pace_runner *runner)
{
    return runner->work != PACE_RESTING;
}

static bool is_draining(const struct pace_runner *runner)
{
    return runner->order == PACE_HOLD && runner->work == PACE_WORKING;
}

/* Runners that have work in flight together are taken to get equal parts. */
static void charge(struct field field, int64_t elapsed)
{
    unsigned sharers = 0;

    EACH (runner, field)
        sharers += runner->is_charged;
    EACH (runner, field) {
        if (runner->is_charged)
            runner->used += (double)elapsed / sharers / runner->weight;
    }
}

/* Keeps the counts near each other, so that resting saves up no more than one turn. Returns whether
 * a runner has woken. */
static bool level(struct field field)
{
    const struct pace_runner *least = NULL;
    bool woken = false;

    EACH (runner, field) {
        if (runner->was_active && (!least || runner->used < least->used))
            least = runner;
    }

    double floor = least ? least->used : 0;
    EACH (runner, field) {
        double lead = least ? (runner->used - floor) * runner->weight : 0;

        if (!runner->was_active && lead < -TURN_US)
            lead = -TURN_US;
        runner->used = (lead < MOST_DEBT_US ? lead : MOST_DEBT_US) / runner->weight;
        woken |= is_active(runner) && !runner->was_active;
        runner->was_active = is_active(runner);
    }
    return woken;
}

static struct pace_runner *find_owner(struct field field)
{
    EACH (runner, field) {
        if (runner->has_turn)
            return runner;
    }
    return NULL;
}

static struct pace_runner *choose(struct field field)
{
    struct pace_runner *next = NULL;

    EACH (runner, field) {
        if (is_active(runner) && !is_draining(runner) && (!next || runner->used < next->used))
            next = runner;
    }
    return next;
}

static void hand_over(struct pace *pace, struct field field, struct pace_runner *next, int64_t now)
{
    bool was_draining = false;

    EACH (runner, field) {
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

static void give_orders(struct pace *pace, struct field field, struct pace_runner *owner,
                        int64_t now)
{
    bool draining = false;

    EACH (runner, field) {
        if (runner != owner)
            runner->order = runner->light && !pace->measuring ? PACE_GO : PACE_HOLD;
        draining |= runner != owner && is_draining(runner);
        runner->batch_ms = runner->light ? EASY_BATCH_MS : CONTENDED_BATCH_MS;
    }
    if (pace->switching && (!draining || now >= pace->due)) {
        pace->switching = false;
        pace->due = now + TURN_US;
    }
    if (!pace->switching)
        owner->order = pace->measuring ? PACE_MEASURE : PACE_GO;
    EACH (runner, field)
        runner->is_charged = is_draining(runner) || (runner == owner && !pace->switching);
}

static void let_all_go(struct field field)
{
    EACH (runner, field) {
        runner->order = field.count > 1 ? PACE_GO : PACE_FREE;
        runner->batch_ms = EASY_BATCH_MS;
        runner->has_turn = false;
        runner->is_charged = runner->work == PACE_WORKING;
    }
}

int64_t pace_step(struct pace *pace, struct pace_runner *const *runners, size_t count, int64_t now)
{
    struct field field = {runners, count};
    unsigned active = 0;

    charge(field, now - pace->stepped_at);
    pace->stepped_at = now;

    bool woken = level(field);
    struct pace_runner *owner = find_owner(field);
    struct pace_runner *next = choose(field);

    EACH (runner, field)
        active += is_active(runner);
    if (active < 2 || !next) {
        let_all_go(field);
        return INT64_MAX;
    }
    if (!owner || !is_active(owner) ||
        (!pace->switching && (now >= pace->due || (woken && next != owner)))) {
        hand_over(pace, field, next, now);
        owner = next;
    }
    give_orders(pace, field, owner, now);
    return pace->due;
}
