/* The roll of MPS clients, of all the machine's servers. An entry stays after its client's end. */
#ifndef SIM_MACHINE_ROLL_H
#define SIM_MACHINE_ROLL_H

#include "machine/machine.h"

/* Returns the position of a new entry, or -1. `fd` comes from machine_reopen(). */
int roll_add(const struct machine *machine, int fd, pid_t server, pid_t pid, uint64_t ticket);

/* Whether the entry is that of a living client of this server. */
bool roll_is_attached(const struct roll_entry *entry, int fd, pid_t server);

/* The server of a process that has, or had, a context on this GPU as a client; or 0. */
pid_t roll_server_of(const struct machine *machine, unsigned gpu, pid_t pid);

#define ROLL_FOREACH(entry, machine)                           \
    for (struct roll_entry * (entry) = (machine)->state->roll; \
         (entry) < (machine)->state->roll + MACHINE_ROLL_SIZE; (entry)++)

#endif
