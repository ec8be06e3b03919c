/* The states of a job and of its members, and the events that change them. These functions are
 * pure: lifecycle.c applies them. docs/internals/lifecycle.md has the tables. */
#pragma once

#include "store/entry.h"

enum job_state {
    JOB_IDLE,       /* runs, and wants no GPU */
    JOB_PENDING,    /* waits for admission to the host */
    JOB_WAITING,    /* is blocked until it gets a GPU */
    JOB_ON_CPU,     /* computes without a GPU, and may be queued for one */
    JOB_ON_GPU,     /* has a grant, as in the next two states */
    JOB_SUSPENDING, /* has been asked to move its GPU memory to the host */
    JOB_RELEASING,  /* is done with its GPUs, but the driver may still have its memory */
    JOB_SUSPENDED,  /* has its GPU memory on the host, and no grant */
    JOB_ENDED,      /* is recorded, and then freed */
    JOB_STATES
};

enum job_event {
    /* From the scheduler. */
    JOB_IS_GRANTED,
    JOB_GIVES_BACK,
    /* From the members of a job that has a grant. */
    JOB_HOLDS,
    JOB_STARTS_SUSPENDING,
    JOB_LETS_GO,
    /* From the members of a job that has none. */
    JOB_RESTS,
    JOB_SEEKS_ADMISSION,
    JOB_BLOCKS,
    JOB_COMPUTES,
    JOB_IS_SUSPENDED,
    JOB_ENDS,
    JOB_EVENTS
};

enum member_state {
    MEMBER_IDLE,
    MEMBER_STANDBY, /* is queued, and computes on the CPU meanwhile */
    MEMBER_WAITING,
    MEMBER_HOLDING,
    MEMBER_RELEASING, /* has let go or vanished, but the driver may still have its memory */
    /* Told that it has the GPU; its process's agent holds or queues for the real grant. */
    MEMBER_DELEGATED,
    MEMBER_STATES
};

enum member_event {
    MEMBER_WAITS,
    MEMBER_STANDS_BY,
    MEMBER_TRIES, /* asks for GPUs only if they are free now */
    MEMBER_DELEGATES,
    MEMBER_IS_GRANTED,
    MEMBER_IS_EXCLUDED, /* its job's grant does not cover its request */
    MEMBER_IS_PLACED,   /* its job has been assigned a GPU to swap on */
    MEMBER_GIVES_UP,    /* wants nothing now, and has freed any GPU memory */
    MEMBER_LETS_GO,     /* wants nothing now, but may still have GPU memory */
    MEMBER_IS_CLEARED,  /* the broker has found that it has nothing on a GPU */
    MEMBER_EVENTS
};

/* These return the next state, or -1 if the event is impossible in this one. */
int job_state_after(enum job_state state, enum job_event event);
int member_state_after(enum member_state state, enum member_event event);

bool job_state_has_grant(enum job_state state);

/* What `status`, the metrics and the store call the state. */
enum phase job_state_phase(enum job_state state);
