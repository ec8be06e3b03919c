/* One job's account: what it has used, as seen from its phases and the surveys. */
#pragma once

#include "broker/jobs/jobs.h"
#include "store/records.h"
#include "store/spans.h"

enum account_place {
    PLACE_NONE,
    PLACE_CPU,
    PLACE_GPU
};

struct account {
    struct job *job;
    int64_t epoch; /* added to the monotonic clock, it gives the account's times */
    int64_t submitted;
    int64_t started;
    int64_t resumed; /* until its first entry, if it has a record from an earlier broker */
    struct spans spans;

    /* No member has reconnected to this broker yet, so the store's last record of the job
     * stands. */
    bool unattended;
    enum account_place place; /* where it last computed */
    bool suspended;

    uint64_t peak_memory;
    unsigned moves; /* since its last entry */
    unsigned swaps;

    /* For accounts.c. The data is NULL while it is not in that queue. */
    GList dirty_link;
    GList holder_link;
};

struct account *account_new(struct job *job);
/* For a job that saved_state_read() has restored. */
struct account *account_resume(struct job *job, const struct leftover *leftover);
void account_free(struct account *account);

/* Follows any change in the job. */
void account_update(const struct jobs *jobs, struct account *account);

/* For a GPU that the job holds, and the survey has sampled. */
void account_sample(const struct jobs *jobs, struct account *account, const struct survey *survey,
                    int gpu);

/* Returns what the store should be told, without the saved state. */
struct entry *account_enter(const struct jobs *jobs, struct account *account);

/* The job's last entry. `last_alive` is the previous broker's last heartbeat. */
struct entry *account_close(const struct jobs *jobs, struct account *account, int64_t last_alive);
