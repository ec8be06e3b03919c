/* Which job a process on a GPU belongs to. */
#pragma once

#include "broker/jobs/gpu_process.h"
#include "broker/jobs/jobs.h"

/* An index of the members. It is valid until a member comes, goes or changes. */
struct owners {
    const struct sched *sched;
    GHashTable *by_pid;
    GPtrArray *holders; /* launchers that hold GPUs, or are releasing them */
    GPtrArray *unseen;  /* members that /proc does not show, of jobs that have had GPUs */
};

void owners_open(struct owners *owners, const struct jobs *jobs);
void owners_close(struct owners *owners);

/* These three set the entry's owner, if they find one. An orphan descends from no member any more,
 * and keeps its earlier owner. */
void owners_trace(const struct owners *owners, struct process process, struct gpu_process *entry);
void owners_trace_missing(const struct owners *owners, struct gpu_process *entry);
void owners_trace_container(const struct owners *owners, struct gpu_process *entry,
                            const struct gpu_process *others, size_t count);

/* For a process that is tied to no job, or only by timing. Returns GPU_PROCESS_FOREIGN unless the
 * process may belong to a job over TCP or in another pid namespace. */
enum gpu_process_kind owners_presume(const struct owners *owners, struct gpu_process *entry);
