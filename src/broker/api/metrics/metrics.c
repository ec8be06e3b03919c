#include "broker/api/metrics/metrics.h"

#include "broker/api/metrics/counts.h"
#include "broker/api/metrics/gpus.h"
#include "broker/api/metrics/page.h"
#include "broker/base/http.h"
#include "broker/jobs/notify.h"

struct metrics {
    struct http *http;
    struct counts *counts;
};

static void write_page(struct evbuffer *text, void *context)
{
    struct broker *broker = context;
    struct page page = {.text = text};

    page_family(&page, "aga_build_info", "The broker's version.");
    page_sample(&page, 1, "version", AGA_VERSION, NULL);
    page_single(&page, "aga_simulated", "1 if the GPUs, and so all figures here, are simulated.",
                broker->machine != NULL);
    page_single(&page, "aga_nvml_stalled", "1 while NVML does not answer.", broker->watch.stalled);
    gpus_write(&page, broker);
    page_single(&page, "aga_queue_length", "Jobs in the queue for a GPU, waiting or on the CPU.",
                (double)sched_queue_length(broker->sched));
    counts_write(&page, broker->metrics->counts);
}

int metrics_open(struct broker *broker, struct problem *problem)
{
    if (!broker->settings->metrics)
        return 0;

    struct http *http =
        http_open(broker->base, broker->settings->metrics, write_page, broker, problem);
    if (!http)
        return -1;
    broker->metrics = g_new(struct metrics, 1);
    *broker->metrics = (struct metrics){.http = http, .counts = counts_new()};
    return 0;
}

void metrics_close(struct broker *broker)
{
    if (!broker->metrics)
        return;
    http_close(broker->metrics->http);
    counts_free(broker->metrics->counts);
    g_clear_pointer(&broker->metrics, g_free);
}

void metrics_note(struct broker *broker, const struct job *job)
{
    if (broker->metrics)
        counts_note(broker->metrics->counts, job, job_phase(broker, job));
}

void metrics_end(struct broker *broker, const struct job *job)
{
    if (broker->metrics)
        counts_end(broker->metrics->counts, job);
}
