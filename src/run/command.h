/* The command that agarun is to run. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/problem.h"

/* Searches PATH as execvp() will, so that a typing error does not come to light after hours in the
 * queue. */
int command_check(const char *name, struct problem *problem);

/* Whether the command is known to start programs without the interposer, as containers do. */
bool command_drops_preload(char *const *words);

/* A name for the job that gives away none of its arguments. */
const char *command_name(char *const *words);

/* The words as they would be typed at a shell, cut short if they do not fit. */
void command_quote(char *const *words, char *line, size_t size);

/* Renames a child of agarun, so that `pkill agarun` and `pkill -f train.py` do not kill it.
 * Overwrites `arguments`, which must be agarun's whole argv. */
void command_rename_self(char **arguments, const char *name);

/* Returns only by ending the process, with a message. */
_Noreturn void command_execute(char *const *words);

/* The key under which the scheduler keeps this command's history. */
uint64_t command_hash(char *const *command);
