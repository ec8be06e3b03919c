/* agarun and MPI. Ranks wait for each other, so those of one machine have to be one job: as jobs of
 * their own, some would hold GPUs while waiting for others that are in the queue. */
#pragma once

#include <stdbool.h>

#include "common/problem.h"

bool ranks_is_launcher(const char *command);

/* For an agarun that has begun a job. Fails, naming the command to use instead, if this is one of
 * several ranks on this machine. `command` points into `arguments`, agarun's whole argv. */
int ranks_check_alone(char *const *arguments, char *const *command, struct problem *problem);
