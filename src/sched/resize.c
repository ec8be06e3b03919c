#include "sched/resize.h"

#include "common/queue.h"
#include "sched/history.h"
#include "sched/needs.h"
#include "sched/queue.h"
#include "sched/users.h"

static int index_of(const struct ticket *ticket)
{
    return gpu_set_next(ticket->gpus, -1);
}

static struct portion portion_of(const struct sched *sched, const struct ticket *ticket,
                                 uint64_t memory)
{
    struct sched_request need = {.demand.memory = memory, .mps_group = ticket->request.mps_group};

    return pool_portion(&sched->pool, index_of(ticket), &need);
}

static bool exchange(struct sched *sched, struct ticket *ticket, uint64_t memory)
{
    struct portion portion = portion_of(sched, ticket, memory);
    int64_t more = pool_weight(&sched->pool, index_of(ticket), portion) - ticket->weight;

    if (portion.memory < memory ||
        (more > 0 && ticket->user->held + more > users_limit(sched, ticket->user)) ||
        !pool_exchange(&sched->pool, index_of(ticket), *ticket->portions, portion))
        return false;
    *ticket->portions = portion;
    ticket->weight += more;
    users_charge(sched, ticket->user, more);
    if (ticket->preemption.asked_for)
        ticket->user->promised -= more;
    return true;
}

/* Sizes the user's other automatic jobs by this one, so that they need not each have an empty
 * GPU. */
static void resize_sweep(struct sched *sched, struct ticket *ticket)
{
    struct history *history = ticket->figures.history;
    struct user *user = ticket->user;
    bool news = ticket->portions->memory > user->sweep_memory;
    struct ticket *other;

    if (history && history->memory.estimate < (int64_t)ticket->figures.peak) {
        series_add(&history->memory, &sched->settings.memory, (int64_t)ticket->figures.peak);
        news = true;
    }
    user->sweep_memory = MAX(user->sweep_memory, ticket->portions->memory);
    if (!news)
        return;
    QUEUE_FOREACH (other, &sched->queue) {
        if (other->user == user && ticket_is_automatic(other))
            queue_refile(sched, other);
    }
}

static bool is_resizable(const struct sched *sched, const struct ticket *ticket)
{
    return sched->settings.shares && ticket_is_automatic(ticket);
}

static void answer(struct sched *sched, const struct ticket *ticket, enum sched_reason reason)
{
    ticket_tell(sched, ticket,
                (struct sched_action){
                    .verb = SCHED_RESIZED, .reason = reason, .memory = ticket->portions->memory});
}

void resize_to(struct sched *sched, struct ticket *ticket, uint64_t memory)
{
    bool grows = memory > ticket->portions->memory;
    bool done = false;

    if (!ticket_is_automatic(ticket))
        return;
    ticket->shrinking = false;
    if (grows) {
        ticket->figures.peak_at = sched->now;
        done = exchange(sched, ticket, needs_with_margin(sched, memory)) ||
               exchange(sched, ticket, memory);
    } else if (is_resizable(sched, ticket) && memory && memory >= ticket->figures.peak) {
        done = exchange(sched, ticket, memory);
    }
    answer(sched, ticket, !grows ? SCHED_MEASURED : done ? SCHED_OUTGROWN : SCHED_CANNOT_GROW);
    if (done && !ticket->portions->whole)
        resize_sweep(sched, ticket);
}

void resize_note_peak(struct sched *sched, struct ticket *ticket, uint64_t peak)
{
    struct figures *figures = &ticket->figures;

    if (peak > figures->peak) {
        figures->peak = MIN(peak, INT64_MAX);
        figures->peak_at = sched->now;
        ticket->shrinking = false;
    }
    if (!is_resizable(sched, ticket) || !figures->peak || ticket->shrinking ||
        sched->now - figures->peak_at < sched->settings.settle_time)
        return;

    struct portion fitted = portion_of(sched, ticket, needs_with_margin(sched, figures->peak));

    /* Do not ask a job to shrink by less than a tenth. */
    if (fitted.whole || fitted.memory > ticket->portions->memory / 10 * 9)
        return;
    ticket->shrinking = true;
    ticket_tell(sched, ticket,
                (struct sched_action){
                    .verb = SCHED_SHRINK, .reason = SCHED_MEASURED, .memory = fitted.memory});
}
