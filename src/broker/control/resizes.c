#include "broker/control/resizes.h"

#include "broker/jobs/grants.h"
#include "broker/jobs/notify.h"

static void feed(struct jobs *jobs, enum sched_event_type type, const struct job *job,
                 uint64_t memory)
{
    grants_step(jobs, (struct sched_event){.type = type, .job = job->id, .memory = memory});
}

static bool is_in_force(const struct job *job, uint64_t cap)
{
    const struct member *member;

    QUEUE_FOREACH (member, &job->members) {
        if (member->role == WIRE_AGENT && member->connection && member->agent.cap != cap)
            return false;
    }
    return true;
}

bool resizes_is_sizer(const struct jobs *jobs, const struct member *member)
{
    struct sched_ticket ticket = sched_ticket(jobs->sched, member->job->id);

    return member->role == WIRE_AGENT && ticket.state == SCHED_GRANTED &&
           ticket.request.automatic && !ticket.whole;
}

/* The last broker may have raised the cap, or gone before it could give one. */
static void catch_up(struct jobs *jobs, struct member *agent, const struct wire_message *peak)
{
    if (resizes_is_sizer(jobs, agent) &&
        peak->fixed > sched_ticket(jobs->sched, agent->job->id).memory)
        resizes_grow(jobs, agent, peak->fixed == UINT64_MAX ? peak->memory : peak->fixed);
}

void resizes_note_peak(struct jobs *jobs, struct member *agent, const struct wire_message *peak)
{
    struct job *job = agent->job;
    uint64_t shrinks_to = job->grant.shrinks_to;

    agent->agent.cap = peak->fixed;
    catch_up(jobs, agent, peak);
    feed(jobs, SCHED_PEAK, job, peak->memory);
    if (shrinks_to && shrinks_to == job->grant.shrinks_to && is_in_force(job, shrinks_to))
        feed(jobs, SCHED_RESIZE, job, shrinks_to);
}

void resizes_grow(struct jobs *jobs, struct member *member, uint64_t need)
{
    struct job *job = member->job;
    struct sched_ticket ticket = sched_ticket(jobs->sched, job->id);

    /* Asking for the current grant cancels a shrinking that has come too late. */
    if (ticket.state == SCHED_GRANTED &&
        (job->grant.shrinks_to || (!ticket.whole && need > ticket.memory)))
        feed(jobs, SCHED_RESIZE, job, ticket.whole ? ticket.memory : MAX(need, ticket.memory));
    notify_cap(jobs, member);
}
