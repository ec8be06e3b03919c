/* A job as text, for the next broker. docs/internals/formats.md has the format.
 *
 * The state is saved a moment after each change, so it may be behind. The next broker takes the
 * job's terms from it, and a grant if holder sockets or processes confirm it. Clients remember the
 * rest. */
#pragma once

#include "broker/persist/reconnect.h"

/* The caller frees it. */
char *saved_state_write(const struct jobs *jobs, const struct job *job);

/* Returns the job, with every member absent; or NULL, for example after a reboot. */
struct job *saved_state_read(struct reconnect *reconnect, const char *text);
