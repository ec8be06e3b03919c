/* The gate, which keeps a process off the GPUs that its job was not granted.
 *
 * What a process can see is fixed at cuInit. One that has not opened a libaga handle by then is
 * bound there: it waits for a grant, and sees nothing else. One that has may move between GPUs, so
 * it sees them all, and is stopped when it would make a context on one that it does not hold. */
#ifndef PRELOAD_GATE_H
#define PRELOAD_GATE_H

#include "preload/real.h"

/* For the first cuInit(), which must fail if this does. */
CUresult gate_decide(void);

/* Whether the process may not make a context on the device. Says so the first time. */
bool gate_is_shut(CUdevice device);

#endif
