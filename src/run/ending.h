/* Ends a job: SIGTERM to each of its processes, and SIGKILL to any that is still there after
 * a while. It is a thread of the keeper, or of agarun if that was killed, so it has the owner's
 * rights.
 *
 * Under MPS that thread runs commands, so its process must reap with __WNOTHREAD. */
#ifndef RUN_ENDING_H
#define RUN_ENDING_H

#include "run/keeper.h"

/* Only the first call counts. */
void ending_begin(const struct keeper_job *job, enum wire_ending why);

/* Takes in the broker's news, and begins if that says so. */
void ending_handle_broker(const struct keeper_job *job, pid_t program);

/* Once it has begun, waits for the last of them to end. */
void ending_finish(void);

/* WIRE_BY_ITSELF until it has begun. */
enum wire_ending ending_cause(void);

#endif
