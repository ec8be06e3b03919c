/* One of AGA's private programs, run as a child with a packet socket for its standard input. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

#include "common/problem.h"

struct helper {
    pid_t pid; /* 0 when it is not running */
    int fd;    /* readable once an answer is there */
};

int helper_start(struct helper *helper, const char *name, struct problem *problem);

/* Kills the helper without waiting, since a process that is stuck in the driver may never end. */
void helper_stop(struct helper *helper);

/* Reports no failure: helper_receive() shows whether the helper has died. */
void helper_send(const struct helper *helper, const void *packet, size_t size);

/* Returns the packet's size, 0 if the helper has died, or -1 if nothing came in time. */
ssize_t helper_receive(const struct helper *helper, void *packet, size_t size, int timeout_ms);
