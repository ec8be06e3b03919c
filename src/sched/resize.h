/* --gpus auto: a grant that follows the job's measured memory. */
#pragma once

#include "sched/state.h"

/* These take in SCHED_PEAK and SCHED_RESIZE for a holder. */
void resize_note_peak(struct sched *sched, struct ticket *ticket, uint64_t peak);
void resize_to(struct sched *sched, struct ticket *ticket, uint64_t memory);
