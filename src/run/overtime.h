/* Ends a job that has run for its --time. It is a thread of the program's parent, and needs no
 * broker. */
#ifndef RUN_OVERTIME_H
#define RUN_OVERTIME_H

#include "run/keeper.h"

/* Does nothing for a job with no limit. */
void overtime_watch(const struct keeper_job *job);

/* Stops or restarts the count, as the broker last said. */
void overtime_pause(bool paused);

#endif
