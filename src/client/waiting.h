/* Waits for a grant, and tells the user why. Also waits for a broker that has stopped. */
#pragma once

#include "client/session.h"

enum {
    WAITING_TIMED_OUT = -2
};

/* Waits until the request that has been sent is granted or refused, and returns 0. Otherwise
 * returns -1 or WAITING_TIMED_OUT. A negative `max_wait_ms` means no limit. */
int waiting_in_queue(struct session *session, int64_t max_wait_ms, bool quiet,
                     struct problem *problem);

/* The same, but any answer ends the wait. */
int waiting_for_answer(struct session *session, int64_t max_wait_ms, bool quiet,
                       struct problem *problem);
