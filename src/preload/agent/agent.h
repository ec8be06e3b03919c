/* The agent: a thread that talks to the broker for a process that swaps or is paced. The program's
 * own threads meet it only at the residency lock and the throttle. */
#pragma once

#include "preload/real.h"

/* Starts the agent if one is needed and none runs. A process that swaps stays on this device. */
CUresult agent_start(CUdevice device);
