/* The agent's part in swapping. It holds the GPU for its process, and keeps the door open exactly
 * while it does: it queues when a call comes to the shut door, tells the broker when the process
 * is idle, and parks it when it is told to. */
#ifndef PRELOAD_AGENT_SWAPPER_H
#define PRELOAD_AGENT_SWAPPER_H

#include "client/session.h"
#include "preload/real.h"

/* Shuts the door, before the agent starts. */
void swapper_begin(CUdevice device);

void swapper_obey(struct session *session, const struct wire_message *message);

/* Does what is due, and returns when more will be, by clock_ns(). */
int64_t swapper_step(struct session *session);

/* From any thread: the process is never to be parked again. */
void swapper_stay(enum wire_obstacle why);

#endif
