/* The agent's part in sharing a GPU's time; sched/pace.h has the broker's.
 *
 * A launch cannot be taken back, so while another paced job is on the GPU, launches are let through
 * in batches that are sized by how long the last one took. A turn can then end after one batch. */
#pragma once

#include "client/session.h"

void pacer_obey(const struct wire_message *command);

/* Does what is due, and returns when more will be, by clock_ns(). */
int64_t pacer_step(struct session *session);

/* Call this when the broker has gone, since the next one knows nothing of the process. */
void pacer_reset(void);
