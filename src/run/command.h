/* The command that agarun is to run. */
#ifndef RUN_COMMAND_H
#define RUN_COMMAND_H

#include "common/paths.h"
#include "common/problem.h"

/* Searches PATH as execvp() will, so that a typing error does not come to light after hours in the
 * queue. */
int command_find(const char *name, struct path *found, struct problem *problem);

/* What a Python interpreter among a command's words is told to run. At most one is set. */
struct python_program {
    const char *script;
    const char *module;
    const char *code;
};

/* Looks past wrappers such as env, nice and timeout. */
struct python_program command_python_program(char *const *words);

/* A name for the job that gives away none of its arguments. */
const char *command_name(char *const *words);

/* Returns only by ending the process, with a message. */
_Noreturn void command_execute(char *const *words);

#endif
