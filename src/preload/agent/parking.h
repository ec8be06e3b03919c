/* Taking the process's memory off its GPU and putting it back, behind the shut door. Where these
 * return CUDA_ERROR_NOT_READY, nothing is wrong, and it is worth trying later. */
#ifndef PRELOAD_AGENT_PARKING_H
#define PRELOAD_AGENT_PARKING_H

#include "preload/real.h"
#include "wire/message.h"

void parking_begin(CUdevice device);

/* What the process has, and how long that takes to copy. */
struct wire_message parking_usage(void);

/* Waits, though not for ever, until no call is inside the door and no work is in flight. */
CUresult parking_drain(void);

/* Declines if the process has more to move, or to leave behind, than the order allows for. */
CUresult parking_park(const struct wire_message *order);

/* Waits for as long as something else has the room. Does nothing if nothing is parked. */
CUresult parking_restore(void);

#endif
