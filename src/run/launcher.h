/* agarun's part while the program runs: standing in for it before the shell. */
#ifndef RUN_LAUNCHER_H
#define RUN_LAUNCHER_H

#include "run/keeper.h"

/* Runs the job under a keeper, and gives the program's wait status. Every descriptor is closed
 * meanwhile, but the session's and `keep`, and every signal is blocked from here on. */
int launcher_run(struct keeper_job *job, int keep, int *status, struct problem *problem);

/* Ends this process as the program ended. */
_Noreturn void launcher_exit_like(int status);

#endif
