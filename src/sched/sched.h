/* The scheduler: who gets which GPU, and when.
 *
 * It is a pure state machine. Events carry the time, actions say what the caller must do, and
 * nothing here reads a clock, does I/O or knows of NVIDIA, so tests drive the code that the broker
 * runs.
 *
 * The policy is first come, first served: a job that does not fit keeps later jobs off every GPU
 * that it could use, so a large request cannot starve. */
#ifndef SCHED_SCHED_H
#define SCHED_SCHED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/demand.h"
#include "common/gpu_set.h"

#define SCHED_OFFER_MS 10000 /* how long an offer stands while another job wants the GPU */

struct sched_gpu {
    uint64_t memory;
    uint64_t reserve;  /* kept out of whole grants and fractions, for contexts left behind */
    uint64_t resident; /* what those contexts take now */
    bool indivisible;  /* any request takes all of it */
    bool closed;       /* nothing new is granted on it */
};

struct sched_request {
    struct demand demand;
    gpu_set eligible;
    gpu_set preferred;
    uint64_t club; /* shares a GPU only within its club, and then even an indivisible one */
};

enum sched_event_type {
    SCHED_TRY,     /* take the GPUs if they are free or offered; do not join the queue */
    SCHED_WAIT,    /* join the queue, or keep the place, and be granted the GPUs */
    SCHED_STANDBY, /* likewise, but the job is busy on the CPU, so offer them */
    SCHED_LEAVE,   /* give up the grant, the offer or the place */
    SCHED_UPDATE,  /* a GPU appeared or changed */
    SCHED_TICK,    /* sched_deadline() has passed */
};

struct sched_event {
    enum sched_event_type type;
    int64_t now; /* milliseconds; never goes back */
    uint64_t job;
    struct sched_request request; /* counts when the job joins; must pass sched_could_fit() */
    int index;                    /* of the GPU to update */
    struct sched_gpu gpu;
};

enum sched_state {
    SCHED_ABSENT,
    SCHED_QUEUED,
    SCHED_OFFERED,
    SCHED_GRANTED
};

/* Tell the job that it is now in this state. SCHED_QUEUED means that its offer has lapsed. */
struct sched_action {
    uint64_t job;
    enum sched_state state;
};

enum sched_reason {
    SCHED_TAKEN,   /* every GPU that it could use is in use */
    SCHED_TOO_FEW, /* some are free, but not all that it needs */
    SCHED_NO_ROOM, /* no GPU has room for its share */
    SCHED_CLOSED,  /* too few of its GPUs are open */
    SCHED_BEHIND,  /* it would fit, but an earlier job is first */
};

struct sched_ticket {
    enum sched_state state;
    struct sched_request request;
    gpu_set gpus;    /* granted or offered */
    uint64_t memory; /* on all of them together */
};

struct sched;

struct sched *sched_new(void);
void sched_free(struct sched *sched);

/* Returns how many actions the event caused. *actions lasts until the next step. */
size_t sched_step(struct sched *sched, const struct sched_event *event,
                  const struct sched_action **actions);

/* When a SCHED_TICK is next due, or INT64_MAX. */
int64_t sched_deadline(const struct sched *sched);

/* Whether the request would be granted on an empty machine. */
bool sched_could_fit(const struct sched *sched, const struct sched_request *request);

/* How many such requests would be granted now, if they joined the queue. */
unsigned sched_room_for(const struct sched *sched, const struct sched_request *request);

/* Says which queued jobs would be granted or offered GPUs if these holders left. Writes up to
 * `room` of them, in order, and returns how many it wrote. */
size_t sched_forecast(const struct sched *sched, const uint64_t *leavers, size_t count,
                      uint64_t *gainers, size_t room);

/* Whether a job's grant is as large as a further request of the same job. */
bool sched_covers(const struct sched *sched, uint64_t job, const struct sched_request *request);

struct sched_ticket sched_ticket(const struct sched *sched, uint64_t job);
enum sched_reason sched_reason(const struct sched *sched, uint64_t job);

/* What is granted or offered on a GPU, and to how many jobs. */
uint64_t sched_memory_granted(const struct sched *sched, int index);
unsigned sched_tenants(const struct sched *sched, int index);

size_t sched_queue_length(const struct sched *sched);
/* Calls `visit` for the queued jobs in order. Places count from 1. */
void sched_visit_queue(const struct sched *sched,
                       void (*visit)(uint64_t job, size_t place, void *context), void *context);

#endif
