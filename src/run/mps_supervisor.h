/* The MPS supervisor: the process that runs one MPS instance for as long as any job uses it.
 *
 *     aga-mps -- nvidia-cuda-mps-control -- nvidia-cuda-mps-server
 *
 * It belongs to no job, and runs as the jobs' owner. Its socket is named after that user and the
 * instance's GPUs, so each such pair has one supervisor. A job is attached while it is connected,
 * and after that while its program runs. The supervisor keeps the name until the server has ended.
 * A job that connects too late finds its connection closed, and starts the next supervisor. */
#pragma once

#include "gpu/mps.h"

/* The first message to a job gives the folder, or why there is none. Later ones report trouble. */
struct supervisor_news {
    struct mps_folder folder;
    struct problem trouble;
};

/* From an attached job's keeper. */
struct supervisor_note {
    struct process_id keeper;
    struct process_id program;
};

/* Runs in a child of agarun, with the listening packet socket. `port` is the broker's. */
_Noreturn void mps_supervisor_run(int listener, const char *gpus, unsigned port);
