/* The table of MPS clients, of all the machine's servers. An entry stays after its client's end. */
#pragma once

#include "machine/machine.h"

/* Returns the position of a new entry, or -1. `fd` comes from machine_reopen(). */
int clients_add(const struct machine *machine, int fd, pid_t server, pid_t pid, uint64_t ticket);

/* Whether the entry is that of a living client of this server. */
bool clients_is_attached(const struct client_entry *entry, int fd, pid_t server);

/* The server of a process that has, or had, a context on this GPU as a client; or 0. */
pid_t clients_server_of(const struct machine *machine, unsigned gpu, pid_t pid);

#define CLIENTS_FOREACH(entry, machine)                             \
    for (struct client_entry * (entry) = (machine)->state->clients; \
         (entry) < (machine)->state->clients + MACHINE_CLIENTS_MAX; (entry)++)
