/* Terminates the MPS clients that a signal is about to kill.
 *
 * A client that dies with work on the GPU can hang or corrupt the server's other clients, so the
 * server must end that work first. The client then has no GPU for good. So a client that handles
 * the signal, perhaps to save a checkpoint, is left alone. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct job_signal {
    int signal;
    pid_t program;
    bool to_group;       /* to the program's process group */
    bool program_is_mpi; /* so it forwards SIGTERM to its ranks */
};

/* Only the caller's descendants are terminated. */
void mps_termination_prepare(struct job_signal sent);
