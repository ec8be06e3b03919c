/* Finds unmanaged processes, which compute on an MPS instance's GPUs without being its clients. A
 * driver that cannot reach the daemon silently runs without it, so only NVML shows them. */
#pragma once

#include "gpu/mps.h"
#include "gpu/probe.h"

enum unmanaged_state {
    UNMANAGED_NEW,
    UNMANAGED_SUSPECT,
    UNMANAGED_SETTLED, /* is a client, or has been reported */
};

struct unmanaged_records {
    int count;
    struct {
        pid_t pid;
        enum unmanaged_state state;
    } list[SURVEY_PROCESS_MAX];
};

struct unmanaged {
    const char *gpus; /* UUIDs */
    struct helper probe;
    bool asked;
    int64_t next_look; /* milliseconds */
    struct survey survey;
    struct unmanaged_records known; /* of the processes in the last survey */
};

/* If NVML does not work, no process is ever reported. */
void unmanaged_open(struct unmanaged *unmanaged, const char *gpus);
void unmanaged_close(struct unmanaged *unmanaged);

/* To be called a few times a second; never waits for NVML. */
void unmanaged_look(struct unmanaged *unmanaged, void (*found)(pid_t pid, void *context),
                    void *context);
