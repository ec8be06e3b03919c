/* agarun --detach. The job continues in a child with its own session. The original process waits
 * until the broker has accepted the job, so that the user still sees errors. */
#pragma once

#include "client/session.h"

/* Returns only in the child, or on failure. Call it before opening `session`, since the broker
 * takes a client's pid from its socket. `output` is NULL for the usual log. */
int detach_begin(const struct session *session, const char *output, struct problem *problem);

/* Redirects the standard streams to the log, and makes the parent print the job's number and exit.
 * Does nothing if the job is not to be detached, or has been already. */
void detach_finish(void);
