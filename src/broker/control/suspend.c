#include "broker/control/suspend.h"

#include <inttypes.h>

#include "broker/base/log.h"
#include "broker/base/usage.h"
#include "broker/control/placement.h"
#include "broker/control/swap.h"
#include "common/clock.h"

static struct suspend_preemptor describe_preemptor(uint64_t id, void *jobs)
{
    const struct job *job = jobs_find(jobs, id);

    return (struct suspend_preemptor){job_swaps(job), job_footprint(job).copy_ms};
}

/* Jobs that do not swap leave contexts too, when they move off a GPU. */
static void list_moved_contexts(const struct broker *broker, GArray *contexts)
{
    for (size_t i = 0; i < broker->processes.count; i++) {
        const struct gpu_process *process = &broker->processes.entries[i];
        const struct job *owner = jobs_find(&broker->jobs, process->job);
        struct suspend_context context = {process->job, gpu_set_of(process->gpu), process->memory,
                                          false};

        if (process->kind == GPU_PROCESS_RESIDENT && owner && !owner->placement.gpu)
            g_array_append_val(contexts, context);
    }
}

/* Makes room for one preemptor. Returns false if there is none. */
static bool make_room(struct broker *broker, struct suspend_review *review)
{
    g_autoptr(GPtrArray) victims = g_ptr_array_new();
    g_autoptr(GArray) contexts = g_array_new(FALSE, FALSE, sizeof(struct suspend_context));
    struct suspend_room room = {broker->swap_budget, swap_host_memory(broker),
                                usage_available_memory(), contexts};

    swap_list_contexts(broker, contexts);
    list_moved_contexts(broker, contexts);

    uint64_t preemptor = suspend_choose(review, &room, victims);
    for (unsigned i = 0; preemptor && i < victims->len; i++) {
        const struct suspend_candidate *victim = victims->pdata[i];

        log_line(LOG_EVENT, "job %" PRIu64 " is to swap out %s for job %" PRIu64 ", %s",
                 victim->job, quantity_size(victim->host_bytes).text, preemptor,
                 victim->idle ? "being idle" : "at the end of its turn");
        swap_out(jobs_find(&broker->jobs, victim->job), victim->idle);
    }
    return preemptor;
}

static void review_all(evutil_socket_t fd, short what, void *context)
{
    struct broker *broker = context;
    g_autoptr(GArray) candidates = g_array_new(FALSE, FALSE, sizeof(struct suspend_candidate));
    struct suspend_review review = {.sched = broker->sched,
                                    .now = clock_ms(),
                                    .describe = describe_preemptor,
                                    .context = &broker->jobs};

    (void)fd;
    (void)what;
    placement_review_waiters(broker);
    swap_list_candidates(broker, candidates);
    review.candidates = (struct suspend_candidate *)candidates->data;
    review.count = candidates->len;

    bool any_ready = suspend_review(&review);
    for (size_t i = 0; i < review.count; i++) {
        const struct suspend_candidate *candidate = &review.candidates[i];

        if (candidate->wanted_ms >= 0)
            swap_watch_idleness(jobs_find(&broker->jobs, candidate->job), candidate->wanted_ms);
    }
    while (any_ready && make_room(broker, &review))
        continue;
    for (size_t i = 0; i < review.count; i++) {
        const struct suspend_candidate *candidate = &review.candidates[i];

        if (candidate->reason)
            jobs_find(&broker->jobs, candidate->job)->suspend.stays_because =
                suspend_reason_words(candidate->reason);
    }
    if (review.deadline != INT64_MAX)
        timer_set_us(broker->suspend_timer, (review.deadline - review.now) * 1000);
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
