/* The agent: a thread in a process that swaps or is paced, which talks with the broker for it.
 * The program's own threads meet it only at the door and the throttle. */
#ifndef PRELOAD_AGENT_AGENT_H
#define PRELOAD_AGENT_AGENT_H

#include "preload/real.h"

/* Starts it if the process needs one and has none. A process that swaps stays with this device. */
CUresult agent_start(CUdevice device);

#endif
