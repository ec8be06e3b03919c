#include "sched/claims.h"

#include "common/queue.h"
#include "sched/learn.h"

#define REST_AFTER_REFUSAL (10 * SCHED_MINUTE)

void claims_make(struct sched *sched, struct ticket *ticket, gpu_set gpus,
                 const struct candidate *holders, unsigned count)
{
    ticket->claim = (struct claim){.gpus = gpus,
                                   .asks = count,
                                   .reason = holders[count - 1].reason,
                                   .weight = ticket->weight,
                                   .link.data = ticket};
    ticket->user->promised += ticket->weight;
    g_queue_push_tail_link(&sched->claims, &ticket->claim.link);
    for (unsigned i = 0; i < count; i++) {
        struct ticket *holder = holders[i].holder;

        ticket->lender = holder->job;
        holder->preemption.asked_for = ticket;
        holder->preemption.answer_by =
            sched->now + SCHED_ANSWER_MS + 2 * learn_move_cost(sched, holder);
        holder->user->promised -= holder->weight;
        ticket_tell(sched, holder,
                    (struct sched_action){
                        .verb = SCHED_MOVE_OFF, .reason = holders[i].reason, .other = ticket->job});
    }
}

void claims_release(struct ticket *holder)
{
    struct ticket *ticket = g_steal_pointer(&holder->preemption.asked_for);

    if (!ticket)
        return;
    ticket->claim.asks--;
    holder->user->promised += holder->weight;
}

void claims_drop(struct sched *sched, struct ticket *ticket)
{
    struct ticket *holder;

    if (!ticket->claim.gpus)
        return;
    QUEUE_FOREACH (holder, &sched->holders) {
        if (holder->preemption.asked_for != ticket)
            continue;
        claims_release(holder);
        ticket_tell(sched, holder,
                    (struct sched_action){.verb = SCHED_STAY, .reason = SCHED_NOT_NEEDED});
    }
    ticket->user->promised -= ticket->claim.weight;
    ticket->claim.gpus = 0;
    g_queue_unlink(&sched->claims, &ticket->claim.link);
}

void claims_refuse(struct sched *sched, struct ticket *holder)
{
    struct ticket *ticket = holder->preemption.asked_for;

    if (!ticket)
        return;
    holder->preemption.safe_until = sched->now + REST_AFTER_REFUSAL;
    claims_release(holder);
    claims_drop(sched, ticket);
}

void claims_expire(struct sched *sched)
{
    struct ticket *holder;

    if (!sched->claims.length)
        return;
    QUEUE_FOREACH (holder, &sched->holders) {
        if (!holder->preemption.asked_for || holder->preemption.answer_by > sched->now)
            continue;
        claims_refuse(sched, holder);
        ticket_tell(sched, holder,
                    (struct sched_action){.verb = SCHED_STAY, .reason = SCHED_NO_ANSWER});
    }
}

void claims_tidy(struct sched *sched)
{
    struct ticket *ticket;

    QUEUE_FOREACH (ticket, &sched->claims) {
        if (!ticket->claim.asks)
            claims_drop(sched, ticket);
    }
}

int64_t claims_deadline(const struct sched *sched)
{
    int64_t deadline = INT64_MAX;
    const struct ticket *holder;

    if (!sched->claims.length)
        return deadline;
    QUEUE_FOREACH (holder, &sched->holders) {
        if (holder->preemption.asked_for)
            deadline = MIN(deadline, holder->preemption.answer_by);
    }
    return deadline;
}
