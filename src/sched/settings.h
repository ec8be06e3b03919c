/* What can be set in the scheduler. Each named policy is one choice of these settings: take it from
 * sched_settings_for(), change what the user gave, and send it with SCHED_CONFIGURE. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/gpu_set.h"

enum sched_policy {
    SCHED_ADAPTIVE,
    SCHED_SIMPLE,       /* in order of arrival, one job on a GPU */
    SCHED_GPU_SHARING,  /* in order of arrival, packed by declared or measured memory */
    SCHED_GPU_AFFINITY, /* one job on a GPU; sets return to their first GPUs; backfill */
    SCHED_FIRST_COME,   /* in order of arrival, with declared shares: what sched_new() gives */
    SCHED_RESERVING,    /* the same, with reservations and backfill */
};

/* By policy, and ending with NULL, for options_choose(). */
extern const char *const sched_policy_names[];

#define SCHED_WINDOW_MAX 1000

/* An estimate is a percentile of the latest samples. */
struct sched_estimator {
    uint64_t start_count; /* samples before the first estimate */
    uint64_t window;      /* how many are kept; held to 1 to SCHED_WINDOW_MAX */
    uint64_t interval;    /* samples between updates */
    uint64_t percentile;  /* in millionths */
};

/* Times are in milliseconds, and ratios and amounts of GPU in millionths. */
struct sched_settings {
    bool shares;   /* or else every grant is of whole GPUs */
    bool measured; /* a one-GPU request is sized by the command's measured memory */
    bool affinity; /* jobs are held to their `preferred` GPUs; see resident_threshold */
    bool reserves; /* a job that does not fit keeps only as many GPUs as it needs, not all */
    bool guesses;  /* backfill trusts estimated run times, and not only declared ones */
    bool adapts;   /* priority, fair share, gain and displacement */

    struct sched_estimator run_time; /* --exe-est-*: the length of one grant */
    int64_t default_run_time;        /* for backfill, with no estimate; 0 for unknown */
    struct sched_estimator memory;   /* --mem-est-*: the peak in one grant */
    uint64_t memory_ratio;           /* the margin on a measured peak */
    bool memory_takes_max;           /* of the declared and the measured memory, or else the min */
    /* With affinity, a one-GPU job goes to a GPU that is new to it only while contexts left behind
     * take less than this share of that GPU's memory. */
    uint64_t resident_threshold;

    int64_t half_life;   /* of a user's past use, in fair share */
    int64_t ageing;      /* how long the oldest job may be passed over */
    uint64_t user_limit; /* what one user may hold at once; 0 for no limit */
    gpu_set short_gpus;  /* only for jobs that declare a limit of at most short_time */
    int64_t short_time;
    int64_t move_after;  /* the least that a holder stays before it is asked to move off */
    int64_t move_cost;   /* of one move, for a job that has reported none */
    int64_t settle_time; /* how long an automatic job's peak must stand before it shrinks */
};

struct sched_settings sched_settings_for(enum sched_policy policy);
