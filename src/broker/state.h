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
#include "sched/placement.h"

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
    struct event *admission_timer;
    int64_t admission_measured_at;
    struct sched *sched;
    GArray *sched_events; /* the one being dealt with, and those that it has led to */
    struct pace paces[GPU_MAX];
    struct placement_gpu placements[GPU_MAX];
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
