/* Ends a job that has run for its --time: SIGTERM to every process below the keeper, and SIGKILL to
 * any that is still there after a while. It is a thread of the keeper, so it has the owner's rights
 * and needs neither agarun nor the broker.
 *
 * Under MPS that thread runs commands, so the keeper must reap with __WNOTHREAD. */
#ifndef RUN_OVERTIME_H
#define RUN_OVERTIME_H

#include "run/keeper.h"

/* Does nothing for a job with no limit. */
void overtime_watch(const struct keeper_job *job);

/* Once the time is up, waits for the last descendant to end. */
void overtime_finish(void);

bool overtime_has_struck(void);

#endif
