/* The MPS clients that a signal is about to kill.
 *
 * A client that dies with work on the GPU can hang or corrupt the server's other clients, so the
 * server has to end that work first. That leaves the client without a GPU for good. One that
 * handles the signal, as to save a checkpoint, is therefore left alone. */
#ifndef RUN_MPS_TERMINATION_H
#define RUN_MPS_TERMINATION_H

#include <stdbool.h>
#include <sys/types.h>

struct job_signal {
    int signal;
    pid_t program;
    bool to_group;       /* the program's */
    bool program_is_mpi; /* and so answers with SIGTERM to its ranks */
};

/* Looks among the caller's descendants. */
void mps_termination_prepare(struct job_signal sent);

#endif
