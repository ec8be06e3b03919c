/* Tells whether a process that initialised the driver still exists, whoever owns it. */
#ifndef SIM_MACHINE_LIFELINE_H
#define SIM_MACHINE_LIFELINE_H

#include "machine/machine.h"

#define LIFELINE_ANY UINT64_C(0)

/*
 * Returns a ticket that is held until the caller dies or execs, or 0 on failure.
 * No other thread may fork meanwhile.
 */
uint64_t lifeline_attach(const struct machine *machine);

/* `fd` comes from machine_reopen(). LIFELINE_ANY asks about all tickets at once. */
bool lifeline_is_held(int fd, uint64_t ticket);

#endif
