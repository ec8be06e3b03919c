/* A job as text, for the next broker to take up. docs/internals/formats.md has the format.
 *
 * The books are written a moment after each change, so they may be behind. They give a job's terms,
 * and a grant that its holder's marks or processes still bear out; clients remember the rest. */
#ifndef BROKER_PERSIST_SAVED_STATE_H
#define BROKER_PERSIST_SAVED_STATE_H

#include "broker/persist/reconnect.h"

/* The caller frees it. */
char *saved_state_write(const struct jobs *jobs, const struct job *job);

/* Returns the job, with every member absent, or NULL if the machine has started again since. */
struct job *saved_state_read(struct reconnect *reconnect, const char *text);

#endif
