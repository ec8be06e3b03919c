/* The time that counts towards a job's --time.
 *
 * The count is paused while the job is kept from a GPU that it wants, whether it waits or works on
 * the CPU. Keepers enforce limits, also with no broker, so they are told of each pause. */
#pragma once

#include "broker/jobs/job.h"

/* The launcher's program has started. */
void run_time_start(struct member *launcher);

/* After anything that may pause or resume the count. */
void run_time_update(struct job *job);

/* At least 1 for a job that has a limit, and 0 for any other. */
int64_t run_time_left(const struct job *job);
