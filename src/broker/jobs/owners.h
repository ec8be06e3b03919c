/* Which job a process on a GPU belongs to. */
#ifndef BROKER_JOBS_OWNERS_H
#define BROKER_JOBS_OWNERS_H

#include "broker/jobs/gpu_process.h"
#include "broker/jobs/jobs.h"

/* An index of the members, for as long as none comes, goes or changes. */
struct owners {
    const struct sched *sched;
    GHashTable *by_pid;
    GPtrArray *holders; /* launchers that hold GPUs, or are leaving them */
    GPtrArray *unseen; /* members whose processes /proc does not show, of jobs that have had GPUs */
};

void owners_open(struct owners *owners, const struct jobs *jobs);
void owners_close(struct owners *owners);

/* The next three say whose the occupant is, if they can. An orphan has no member above it any more,
 * and stays whose it was. */
void owners_trace(const struct owners *owners, struct process process, struct gpu_process *entry);
void owners_trace_missing(const struct owners *owners, struct gpu_process *entry);
void owners_trace_container(const struct owners *owners, struct gpu_process *entry,
                            const struct gpu_process *others, size_t count);

/* For one that is tied to no job, or only by timing. Returns GPU_PROCESS_FOREIGN unless it may be a
 * process of a job over TCP or in another pid namespace. */
enum gpu_process_kind owners_presume(const struct owners *owners, struct gpu_process *entry);

#endif
