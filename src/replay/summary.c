#include "replay/summary.h"

#include <stdlib.h>

struct entry {
    uint64_t key;
    double duration;
    double completion;
};

static int compare_entries(const void *first, const void *second)
{
    const struct entry *a = first;
    const struct entry *b = second;

    return (a->key > b->key) - (a->key < b->key);
}

/* The entries are sorted by user. */
static double fairness_of(const struct entry *entries, size_t count)
{
    double sum = 0;
    double squares = 0;
    unsigned users = 0;

    for (size_t i = 0; i < count; users++) {
        uint64_t user = entries[i].key;
        double duration = 1;
        double completion = 1;

        for (; i < count && entries[i].key == user; i++) {
            duration += entries[i].duration;
            completion += entries[i].completion;
        }
        sum += duration / completion;
        squares += duration / completion * duration / completion;
    }
    return sum * sum / (users * squares);
}

struct summary summary_of(const struct workload *workload, const struct play_machine *machine,
                          const struct play_outcome *outcomes)
{
    size_t count = workload->jobs->len;
    g_autofree struct entry *entries = g_new(struct entry, count);
    struct summary summary = {0};
    int64_t first = INT64_MAX;
    int64_t last = 0;

    for (size_t i = 0; i < count; i++) {
        const struct workload_job *job = &g_array_index(workload->jobs, struct workload_job, i);
        const struct play_outcome *outcome = &outcomes[i];

        entries[i] =
            (struct entry){job->request.user, (double)job->duration, (double)outcome->completion};
        first = MIN(first, job->arrival);
        last = MAX(last, job->arrival + outcome->completion);
        summary.mean_completion += (double)outcome->completion / (double)count;
        summary.utilisation += outcome->gpu_time / (double)machine->gpus;
        summary.moves += outcome->moves;
        if (demand_count(job->request.demand) > 1)
            summary.longest_set_wait = MAX(summary.longest_set_wait, (double)outcome->wait);
    }
    summary.makespan = (double)(last - first);
    summary.utilisation /= MAX(summary.makespan, 1);
    qsort(entries, count, sizeof *entries, compare_entries);
    summary.fairness = fairness_of(entries, count);
    for (size_t i = 0; i < count; i++)
        entries[i].key = (uint64_t)entries[i].completion;
    qsort(entries, count, sizeof *entries, compare_entries);
    summary.p99_completion = entries[(count * 99 + 99) / 100 - 1].completion;
    return summary;
}
