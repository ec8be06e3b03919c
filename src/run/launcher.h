/* agarun's part while the program runs: standing in for it before the shell. */
#ifndef RUN_LAUNCHER_H
#define RUN_LAUNCHER_H

#include "run/keeper.h"
#include "run/restart.h"

struct launcher_duties {
    bool keeps_stderr;
    struct restart *restart; /* if set, it is this process that heeds the broker */
};

/* Runs the job under a keeper, and gives the program's wait status. Unless the job may run again,
 * the descriptors that are the program's are closed. Every signal is blocked from here on.
 * job->entry is left set only if the keeper has recorded it. */
int launcher_run(struct keeper_job *job, const struct launcher_duties *duties, int *status,
                 struct problem *problem);

void launcher_restore_signals(const struct keeper_job *job);

/* Ends this process as the program ended. */
_Noreturn void launcher_exit_like(int status);

#endif
