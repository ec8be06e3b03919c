/* The broker's state. One thread owns it, and nothing on that thread waits for a client, a disk or
 * a GPU. docs/internals/architecture.md has a map of the modules. */
#ifndef BROKER_STATE_H
#define BROKER_STATE_H

#include "broker/base/listener.h"
#include "broker/base/timer.h"
#include "broker/broker.h"
#include "broker/gpus/cards.h"
#include "broker/gpus/watch.h"
#include "broker/jobs/jobs.h"
#include "broker/jobs/processes.h"
#include "broker/persist/registration.h"
#include "sched/sched.h"

struct admission {
    struct host_budget budget;
    GQueue line; /* of launchers */
    GQueue taken;
    GHashTable *peaks; /* the most memory that each kind of job has been seen to take */
    struct event *timer;
    int64_t measured_at;
};

/* How many GPUs' worth of jobs live on one GPU; see placement.h. */
struct gpu_load {
    double swapping;
    double lasting;
};

struct broker {
    const struct broker_settings *settings;
    struct policy policy; /* as it is now */
    const char *machine;  /* the simulated machine, or NULL */
    uint64_t view;

    struct event_base *base;
    struct event *signals[2];
    struct event *offer_timer;
    struct event *release_timer;
    struct event *round_timer;
    struct event *suspend_timer; /* these two are also set off by every change of a grant */
    struct event *pace_timer;

    struct listener local;
    struct listener tcp;
    GQueue connections;

    struct cards cards;
    struct watch watch;
    struct process_table processes;
    struct registration registration;
    struct jobs jobs;
    struct admission admission;
    struct sched *sched;
    GArray *sched_events; /* the one being dealt with, and those that it has led to */
    struct pace paces[GPU_MAX];
    struct gpu_load loads[GPU_MAX];
    int64_t loads_counted_at;
    uint64_t swap_budget;
    bool registering; /* see recovery.h */

    /* Each of these belongs to the module of that name. */
    struct accounts *accounts;
    struct enforcement *enforcement;
    struct metrics *metrics;
    struct outcomes *outcomes;
    struct queries *queries;
    struct quotas *quotas;
    struct recovery *recovery;
    struct reload *reload;
    struct service *service;
    struct private_broker *private_broker;
};

static inline void broker_review_agents(struct broker *broker)
{
    if (!broker->jobs.agent_count)
        return;
    event_active(broker->suspend_timer, EV_TIMEOUT, 0);
    event_active(broker->pace_timer, EV_TIMEOUT, 0);
}

#endif
