/* What keeps a private broker off a port whose usual broker is only restarting.
 *
 * Jobs' names show that a broker is expected back (wire/names.h), but not whose, and it may have
 * had no jobs. So each broker keeps the time of an empty file in /dev/shm fresh. The newest file of
 * a port tells who had it last, and when. */
#ifndef BROKER_BASE_PORT_GUARD_H
#define BROKER_BASE_PORT_GUARD_H

#include <event2/event.h>
#include <stdbool.h>

#include "common/problem.h"

/* A file that cannot be made is no reason not to serve. */
struct port_guard *port_guard_keep(struct event_base *base, unsigned port, bool private);
void port_guard_leave(struct port_guard *port_guard, bool leaves_jobs);

/* Fails if a private broker of this user would be in the way of another on this port. */
int port_guard_check(unsigned port, struct problem *problem);

/* The same for a batch job's broker, which would take only the other's GPUs. */
int port_guard_check_gpus(unsigned port, struct problem *problem);

#endif
