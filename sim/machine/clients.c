#include "machine/clients.h"

#include "machine/lifeline.h"

/* Entries are used in rotation, so an entry lasts for as long as NVML lists its dead client. */
int clients_add(const struct machine *machine, int fd, pid_t server, pid_t pid, uint64_t ticket)
{
    for (unsigned tries = 0; tries < MACHINE_CLIENTS_MAX; tries++) {
        unsigned position = machine->state->roll_turn++ % MACHINE_CLIENTS_MAX;
        struct client_entry *entry = &machine->state->clients[position];
        uint64_t earlier = entry->ticket;
        if ((earlier && lifeline_is_held(fd, earlier)) ||
            !atomic_compare_exchange_strong(&entry->ticket, &earlier, ticket))
            continue;
        entry->server = 0;
        entry->pid = pid;
        entry->gpus = 0;
        entry->kernels = 0;
        entry->fault = 0;
        entry->server = server;
        return (int)position;
    }
    return -1;
}

bool clients_is_attached(const struct client_entry *entry, int fd, pid_t server)
{
    return server && entry->server == server && lifeline_is_held(fd, entry->ticket);
}

pid_t clients_server_of(const struct machine *machine, unsigned gpu, pid_t pid)
{
    CLIENTS_FOREACH(entry, machine)
    if (entry->pid == pid && (entry->gpus >> gpu & 1))
        return entry->server;
    return 0;
}
