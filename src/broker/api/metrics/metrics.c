#include "broker/api/metrics/metrics.h"

#include "broker/api/metrics/counts.h"
#include "broker/api/metrics/gpus.h"
#include "broker/api/metrics/page.h"
#include "broker/base/http.h"

struct metrics {
    const struct jobs *jobs;
    struct http *http;
    struct counts *counts;
};

static void write_page(struct evbuffer *text, void *context)
{
    struct metrics *metrics = context;
    struct page page = {.text = text};

    page_family(&page, "aga_build_info", "The broker's version.");
    page_sample(&page, 1, "version", AGA_VERSION, NULL);
    page_single(&page, "aga_simulated", "1 if the GPUs, and so all figures here, are simulated.",
                metrics->jobs->cards->simulated != NULL);
    page_single(&page, "aga_nvml_stalled", "1 while NVML does not answer.",
                metrics->jobs->watch->stalled);
    gpus_write(&page, metrics->jobs);
    page_single(&page, "aga_queue_length", "Jobs in the queue for a GPU, waiting or on the CPU.",
                (double)sched_queue_length(metrics->jobs->sched));
    counts_write(&page, metrics->counts);
}

struct metrics *metrics_open(const struct jobs *jobs, const char *address, struct problem *problem)
{
    struct metrics *metrics = g_new(struct metrics, 1);

    metrics->http = http_open(jobs->loop, address, write_page, metrics, problem);
    if (!metrics->http) {
        g_free(metrics);
        return NULL;
    }
    metrics->jobs = jobs;
    metrics->counts = counts_new();
    return metrics;
}

void metrics_close(struct metrics *metrics)
{
    if (!metrics)
        return;
    http_close(metrics->http);
    counts_free(metrics->counts);
    g_free(metrics);
}

void metrics_note(struct metrics *metrics, const struct job *job)
{
    if (metrics)
        counts_note(metrics->counts, job, job_phase(job));
}

void metrics_end(struct metrics *metrics, const struct job *job)
{
    if (metrics)
        counts_end(metrics->counts, job);
}
