/* The processes that NVML lists on each GPU, and whose they are. */
#ifndef ASSIGNER_CENSUS_H
#define ASSIGNER_CENSUS_H

#include "assigner/jobs.h"
#include "gpu/survey.h"

enum occupant_kind {
    OCCUPANT_TENANT,   /* of a job that has this GPU */
    OCCUPANT_RESIDENT, /* of a job that does not: a context that was left behind */
    OCCUPANT_FOREIGN,
    OCCUPANT_DEPARTED, /* has ended, but the driver has not let go of it */
};

struct occupant {
    enum occupant_kind kind;
    struct process_id id;
    uid_t uid;
    int gpu;
    uint64_t memory;
    bool mps_server; /* that agarun started; it is a tenant for all the MPS jobs on its GPU */

    /* Whose it is, or was when that could last be told. */
    uint64_t job;            /* 0 for none */
    uint64_t launcher;       /* the member that is the nearest agarun above it */
    struct process_id asker; /* the nearest process, from itself up, that is any other member */

    int64_t first_seen;    /* nanoseconds */
    int64_t missing_since; /* likewise; 0 while /proc knows the pid */
};

struct census {
    struct occupant *occupants;
    size_t count;
};

/* Replaces what is known of `gpus` by a survey that was asked for at `asked_at`. */
void census_update(struct census *census, const struct survey *survey, gpu_set gpus,
                   int64_t asked_at, const struct jobs *jobs, const struct sched *sched);
void census_clear(struct census *census);

/* Returns a member other than `except` that has the GPU under MPS, or is leaving it; or NULL. */
const struct member *census_mps_member(const struct jobs *jobs, const struct sched *sched, int gpu,
                                       const struct member *except);

/* The GPUs that have an occupant of this kind. */
gpu_set census_gpus_with(const struct census *census, enum occupant_kind kind);

struct residents {
    uint64_t memory;
    uint64_t largest;
    bool include_job;
};

struct residents census_residents(const struct census *census, int gpu, uint64_t job);

#endif
