/* Which GPUs a process has open, as it would have /dev/nvidiaN. That keeps them from being reset.
 */
#pragma once

#include "machine/machine.h"

/* The GPU is open until this is closed, or the caller dies or execs. Returns NULL on failure. */
void *handle_open(const struct machine *machine, unsigned gpu);
void handle_close(void *handle);

/* Whether any process has it open. */
bool handle_is_open(const struct machine *machine, unsigned gpu);
