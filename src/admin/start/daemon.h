/* Going into the background in two steps, so that `start` reports on the whole of start-up. */
#pragma once

#include "common/problem.h"

/* Returns in a child, which still has the terminal's streams, with a descriptor for
 * daemon_detach(). The parent exits when that is called, or as the child does. */
int daemon_fork(struct problem *problem);
void daemon_detach(int parent);
