/* What Slurm, PBS or Grid Engine says of the job that this process is in. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "common/gpu_set.h"
#include "common/process.h"

#define BATCH_ID_SIZE 128
#define BATCH_NO_GPUS "-1"

/* Writes the batch job's id, such as "slurm:42". Outside a job, writes "" and returns false. */
bool batch_job(char *id, size_t size);

/* Writes the job's GPUs on this node as CUDA_VISIBLE_DEVICES would have them, in PCI order, for a
 * process that can see this many `cards` (0: not known). Returns false outside a job. */
bool batch_gpus(unsigned cards, char mask[GPU_LIST_SIZE]);

unsigned batch_count_gpus(const char *mask);

/* How many of Slurm's shards the job has on this node. */
uint64_t batch_shards(void);

/* The process that lasts as long as the job on this node, such as the shell of its script. The pid
 * is 0 if /proc hides that process. */
struct process_id batch_leader(void);
