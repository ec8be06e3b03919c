/* Telling that a process is in a container, from what /proc shows to every user. */
#pragma once

#include "common/process.h"

struct container {
    struct process_id root; /* its first process; the pid is 0 if there is no container */
    uid_t starter;          /* the owner of the root's parent, such as the engine's daemon */
};

/* The broker's own container, if it has one, does not count. */
struct container container_of(struct process process);
