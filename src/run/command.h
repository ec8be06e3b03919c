/* The command that agarun is to run. */
#ifndef RUN_COMMAND_H
#define RUN_COMMAND_H

#include <stdbool.h>

#include "common/problem.h"

/* Searches PATH as execvp() will, so that a typing error does not come to light after hours in the
 * queue. */
int command_check(const char *name, struct problem *problem);

/* Whether it is known to start programs where the interposer does not reach, as in a container. */
bool command_drops_preload(char *const *words);

/* A name for the job that gives away none of its arguments. */
const char *command_name(char *const *words);

/* Returns only by ending the process, with a message. */
_Noreturn void command_execute(char *const *words);

#endif
