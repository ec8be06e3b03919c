/* Strays: processes that compute on an MPS instance's GPUs without being its clients. A driver that
 * cannot reach the daemon carries on without it and says nothing, so only NVML shows them. */
#ifndef RUN_STRAYS_H
#define RUN_STRAYS_H

#include "gpu/mps.h"
#include "gpu/probe.h"

enum stray_state {
    STRAY_NEW,
    STRAY_SUSPECT,
    STRAY_SETTLED, /* is no stray, or has been reported */
};

struct stray_records {
    int count;
    struct {
        pid_t pid;
        enum stray_state state;
    } list[SURVEY_PROCESS_MAX];
};

struct strays {
    const char *gpus; /* UUIDs */
    struct helper probe;
    bool asked;
    int64_t next_look; /* milliseconds */
    struct survey survey;
    struct stray_records known; /* of the processes in the last survey */
};

/* If NVML does not work, none is ever found. */
void strays_open(struct strays *strays, const char *gpus);
void strays_close(struct strays *strays);

/* To be called a few times a second; never waits for NVML. */
void strays_look(struct strays *strays, void (*found)(pid_t pid, void *context), void *context);

#endif
