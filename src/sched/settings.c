#include "sched/settings.h"

#define MINUTE INT64_C(60000)

const char *const sched_policy_names[] = {
    [SCHED_ADAPTIVE] = "adaptive",
    [SCHED_SIMPLE] = "simple",
    [SCHED_GPU_SHARING] = "gpu-sharing",
    [SCHED_GPU_AFFINITY] = "gpu-affinity",
    [SCHED_FIRST_COME] = "first-come",
    [SCHED_RESERVING] = "reserving",
    NULL,
};

struct sched_settings sched_settings_for(enum sched_policy policy)
{
    bool adaptive = policy == SCHED_ADAPTIVE;
    bool affinity = policy == SCHED_GPU_AFFINITY;
    /* The original AGA's policies wait for ten samples. A sweep cannot. */
    uint64_t samples = adaptive ? 1 : 10;

    return (struct sched_settings){
        .shares = policy != SCHED_SIMPLE && !affinity,
        .measured = policy == SCHED_GPU_SHARING,
        .affinity = policy == SCHED_GPU_SHARING || affinity,
        .reserves = adaptive || affinity || policy == SCHED_RESERVING,
        .guesses = affinity,
        .adapts = adaptive,
        .run_time = {samples, 100, samples, 900000},
        .memory = {samples, 100, samples, 990000},
        .memory_ratio = adaptive ? 1250000 : 1100000,
        .resident_threshold = 250000,
        .half_life = MINUTE * 60 * 24,
        .ageing = MINUTE * 60,
        .short_time = MINUTE * 15,
        .move_after = MINUTE,
        .move_cost = 2000,
        .settle_time = 10000,
    };
}
