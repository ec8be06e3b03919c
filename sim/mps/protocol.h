/* How the simulated control daemon is reached: one packet to it, and one back. */
#pragma once

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "machine/machine.h"

#define MPS_THREADS_VARIABLE "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"
#define MPS_MEMORY_VARIABLE "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"

struct mps_request {
    uint64_t ticket; /* of a client that wants to attach; 0 with a command */
    char command[128];
};

struct mps_reply {
    int result; /* for a client a CUresult, and for a command an exit status */
    int entry;  /* in the machine's table of clients */
    double thread_percentage;
    int gpu_count;
    unsigned gpus[MACHINE_MAX_GPUS]; /* the server's, by its ordinals */
    char text[4096];
};

static inline const char *mps_pipe_directory(void)
{
    const char *directory = getenv("CUDA_MPS_PIPE_DIRECTORY");
    return directory ? directory : "/tmp/nvidia-mps";
}

/* Not the real daemon's name, so that the two never meet. A path that is too long fails. */
static inline bool mps_address(struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    return snprintf(address->sun_path, sizeof address->sun_path, "%s/sim-control",
                    mps_pipe_directory()) < (int)sizeof address->sun_path;
}

/* Returns false if no daemon answers. */
static inline bool mps_ask(const struct mps_request *request, struct mps_reply *reply)
{
    struct sockaddr_un address;
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    bool answered = mps_address(&address) &&
                    connect(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
                    send(fd, request, sizeof *request, MSG_NOSIGNAL) == sizeof *request &&
                    TEMP_FAILURE_RETRY(recv(fd, reply, sizeof *reply, 0)) == sizeof *reply;
    close(fd);
    return answered;
}

/* The limit that this process's environment sets, or 100. */
static inline double mps_thread_percentage(void)
{
    const char *text = getenv(MPS_THREADS_VARIABLE);
    double percentage = text ? strtod(text, NULL) : 0;
    return percentage > 0 && percentage < 100 ? percentage : 100;
}
