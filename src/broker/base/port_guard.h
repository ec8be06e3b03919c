/* Keeps a private broker off a port whose usual broker is only restarting.
 *
 * Jobs' sockets (wire/names.h) show that a broker is expected back, but not whose, and that broker
 * may have had no jobs. So each broker keeps touching an empty file in /dev/shm. The newest file
 * for a port tells who had the port last, and when. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>

#include "common/problem.h"

/* Never fails: a broker serves even if it cannot make the file. */
struct port_guard *port_guard_keep(struct event_base *base, unsigned port, bool private);
void port_guard_leave(struct port_guard *port_guard, bool leaves_jobs);

/* Fails if a private broker of this user would be in the way of another on this port. */
int port_guard_check(unsigned port, struct problem *problem);

/* The same check for a batch job's broker, which would take the other's GPUs but not its port. */
int port_guard_check_gpus(unsigned port, struct problem *problem);
