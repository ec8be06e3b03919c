/* The warden: the process that one MPS instance hangs on, for as long as any job uses it.
 *
 *     aga-mps -- nvidia-cuda-mps-control -- nvidia-cuda-mps-server
 *
 * It belongs to no job, and runs as their owner. Its socket's name stands for that user and the
 * instance's GPUs, so there is only one for each. A job is its guest while it is connected, and
 * after that while its program runs. The warden keeps the name until the server has ended, and a
 * job that comes too late finds its connection closed, and starts the next. */
#ifndef RUN_MPS_SUPERVISOR_H
#define RUN_MPS_SUPERVISOR_H

#include "gpu/mps.h"

/* The first, to each guest, has the folder or else why not. Later ones have trouble to report. */
struct supervisor_news {
    struct mps_folder folder;
    struct problem trouble;
};

/* From a guest's keeper. */
struct supervisor_note {
    struct process_id keeper;
    struct process_id program;
};

/* Runs in a child of agarun, with the listening packet socket. `port` is the broker's. */
_Noreturn void mps_supervisor_run(int listener, const char *gpus, unsigned port);

#endif
