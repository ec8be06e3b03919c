#include "broker/jobs/figures.h"

#include "broker/jobs/grants.h"

/* Far beyond any true figure, and small enough to add and multiply. */
#define MOST_MICROSECONDS (UINT64_C(1) << 40)
#define MOST_BYTES (UINT64_C(1) << 48)

#define LARGE_CONTEXT (UINT64_C(600) << 20)

static void note_time(struct jobs *jobs, struct sched_event event, uint64_t microseconds)
{
    event.microseconds = (int64_t)MIN(microseconds, MOST_MICROSECONDS);
    if (microseconds)
        grants_step(jobs, event);
}

/* A program cannot see the size of its context, so a large one is assumed. NVML
 * may have seen the job take more. */
static uint64_t peak_on(const struct jobs *jobs, const struct job *job, int index)
{
    uint64_t context = MIN(cards_reserve(jobs->cards, index), LARGE_CONTEXT);
    const struct member *member;
    uint64_t reported = 0;
    uint64_t seen = 0;

    QUEUE_FOREACH (member, &job->members) {
        if (member->state == MEMBER_HOLDING && member->peak)
            reported += member->peak + context;
    }
    for (size_t i = 0; i < jobs->processes.count; i++) {
        const struct gpu_process *process = &jobs->processes.entries[i];

        if (process->gpu == index && process->job == job->id)
            seen += process->memory;
    }
    return MAX(reported, seen);
}

static void note_peak(struct jobs *jobs, struct member *member, uint64_t bytes)
{
    const struct job *job = member->job;
    struct sched_ticket ticket = sched_ticket(jobs->sched, job->id);

    /* An automatic job is measured by the interposer, which sees every allocation. */
    if (!bytes || member->state != MEMBER_HOLDING || ticket.request.automatic)
        return;
    member->peak = MIN(bytes, MOST_BYTES);
    grants_step(jobs,
                (struct sched_event){.type = SCHED_PEAK,
                                     .job = job->id,
                                     .memory = peak_on(jobs, job, gpu_set_next(ticket.gpus, -1))});
}

void figures_note(struct jobs *jobs, struct member *member, const struct wire_message *figures)
{
    uint64_t job = member->job->id;

    note_time(jobs,
              (struct sched_event){.type = SCHED_STEP, .job = job, .on_gpu = !figures->on_cpu},
              figures->step);
    note_time(jobs, (struct sched_event){.type = SCHED_MOVED, .job = job}, figures->move);
    note_peak(jobs, member, figures->memory);
}
