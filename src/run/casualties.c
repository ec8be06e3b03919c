#include "run/casualties.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/text.h"
#include "gpu/mps.h"

enum response {
    DIES,
    IGNORES,
    HANDLES
};

static bool is_fatal_by_default(int number)
{
    return number != SIGCHLD && number != SIGCONT && number != SIGURG && number != SIGWINCH &&
           number != SIGSTOP && number != SIGTSTP && number != SIGTTIN && number != SIGTTOU;
}

static bool asks_to_end(int number)
{
    return number == SIGHUP || number == SIGINT || number == SIGQUIT || number == SIGTERM;
}

static bool mask_has(const char *line, const char *mask, int number)
{
    return text_starts_with(line, mask) &&
           (strtoull(line + strlen(mask), NULL, 16) >> (number - 1) & 1);
}

/* A blocked signal is taken to be awaited, as with sigwait(). */
static enum response response_of(pid_t pid, int number)
{
    enum response response = DIES;
    char line[256];

    snprintf(line, sizeof line, "/proc/%d/status", pid);
    FILE *status = fopen(line, "re");
    if (!status)
        return IGNORES;
    while (fgets(line, sizeof line, status)) {
        if (mask_has(line, "SigBlk:", number) || mask_has(line, "SigCgt:", number))
            response = HANDLES;
        else if (mask_has(line, "SigIgn:", number))
            response = IGNORES;
    }
    fclose(status);
    return response;
}

/* The signal that the program can be expected to send its clients in turn, or 0. One that handles
 * a request to end, and is no client itself, is taken for a launcher such as torchrun. */
static int relayed_signal(struct blow blow, const struct mps_clients *clients)
{
    if (!asks_to_end(blow.signal) || mps_find_client(clients, blow.program) ||
        response_of(blow.program, blow.signal) != HANDLES)
        return 0;
    return blow.program_is_mpi ? SIGTERM : blow.signal;
}

static bool is_casualty(pid_t pid, struct blow blow, int relayed)
{
    bool hit = pid == blow.program || (blow.to_group && getpgid(pid) == getpgid(blow.program));
    struct process process;

    if (process_read(pid, &process) < 0 || !process_is_below(process, getpid()))
        return false;
    return (hit && response_of(pid, blow.signal) == DIES) ||
           (relayed && response_of(pid, relayed) == DIES);
}

void casualties_detach(struct blow blow)
{
    struct mps_clients clients;
    struct problem ignored; /* the signal has to go all the same */

    if (!is_fatal_by_default(blow.signal) || mps_list_clients(&clients, &ignored) < 0)
        return;

    int relayed = relayed_signal(blow, &clients);
    for (int i = 0; i < clients.count; i++) {
        if (is_casualty(clients.list[i].pid, blow, relayed))
            mps_terminate(&clients.list[i], &ignored);
    }
}
