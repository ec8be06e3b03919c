/* The agent's part in --gpus auto: telling the broker the job's peak, and putting caps in force. */
#pragma once

#include "client/session.h"

void sizer_report_soon(void);
void sizer_obey(const struct wire_message *cap);

/* Does what is due, and returns when more will be, by clock_ns(). */
int64_t sizer_step(struct session *session);
