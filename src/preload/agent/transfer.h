/* Taking the process's memory off its GPU and putting it back, behind the shut door. Where these
 * return CUDA_ERROR_NOT_READY, nothing is wrong, and it is worth trying later. */
#ifndef PRELOAD_AGENT_TRANSFER_H
#define PRELOAD_AGENT_TRANSFER_H

#include "preload/real.h"
#include "wire/message.h"

void transfer_begin(CUdevice device);

/* What the process has, and how long that takes to copy. */
struct wire_message transfer_usage(void);

/* Waits, though not for ever, until no call is inside the door and no work is in flight. */
CUresult transfer_drain(void);

/* Declines if the process has more to move, or to leave behind, than the order allows for. */
CUresult transfer_out(const struct wire_message *command);

/* Waits for as long as something else has the room. Does nothing if nothing is parked. */
CUresult transfer_in(void);

#endif
