/* The jobs' metrics: how many are in each state, and what has happened since the broker started. */
#ifndef BROKER_API_METRICS_COUNTS_H
#define BROKER_API_METRICS_COUNTS_H

#include "broker/api/metrics/page.h"
#include "broker/jobs/job.h"

struct counts *counts_new(void);
void counts_free(struct counts *counts);

void counts_note(struct counts *counts, const struct job *job, enum phase phase);
void counts_end(struct counts *counts, const struct job *job);

void counts_write(struct page *page, struct counts *counts);

#endif
