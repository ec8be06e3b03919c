/* Which of the processes below a keeper are its job's. A keeper inherits every orphan, and so the
 * detached jobs that were submitted from inside its own, and the MPS servers of those. */
#ifndef RUN_KIN_H
#define RUN_KIN_H

#include <string.h>
#include <unistd.h>

#include "common/process.h"
#include "gpu/mps.h"

#define KIN_DETACHED_NAME "agarun-detached"

/* Whether it, with all below it, is no part of a job above it. */
static inline bool kin_stands_apart(const struct process *process)
{
    return (strcmp(process->name, KIN_DETACHED_NAME) == 0 ||
            strcmp(process->name, MPS_SUPERVISOR_NAME) == 0) &&
           getsid(process->id.pid) == process->id.pid;
}

static inline bool kin_is_of_job(struct process process, pid_t keeper)
{
    while (!kin_stands_apart(&process)) {
        if (process.parent == keeper)
            return true;
        if (!process_ascend(&process))
            break;
    }
    return false;
}

#endif
