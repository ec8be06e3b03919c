/* The broker, as the command that starts it sees it. */
#ifndef BROKER_BROKER_H
#define BROKER_BROKER_H

#include <stdbool.h>
#include <stdint.h>

#include "broker/base/policy.h"
#include "broker/base/settings.h"
#include "common/problem.h"

struct broker_settings {
    unsigned port;
    const char *address;
    const char *token;     /* if set, also listen on TCP */
    const char *gpu_list;  /* as for agarun --on; NULL for every GPU */
    unsigned cpu_cores;    /* for jobs without a GPU; 0 for the default */
    uint64_t cpu_memory;   /* likewise */
    uint64_t swap_memory;  /* for parked jobs; 0 for the default */
    const char *state_dir; /* absolute */
    const char *metrics;   /* [HOST:]PORT, or NULL */
    struct policy policy;  /* at the start */
    struct policy_source source;
    struct private_terms private_terms;
    bool foreground;
};

struct broker;

/* These take the port, then the GPUs, and return an exit code from sysexits.h. *broker needs
 * closing even after a failure, and `settings` must outlive it. */
int broker_listen(const struct broker_settings *settings, struct broker **broker,
                  struct problem *problem);
int broker_take_gpus(struct broker *broker, struct problem *problem);

/* Serves until it is told to stop. Returns whether it leaves jobs behind. */
bool broker_serve(struct broker *broker);

void broker_close(struct broker *broker);

#endif
