/* Answers the broker for a restartable program, which learns of an offer only from a file.
 *
 * An offer that another job wants lapses before most programs could save and exit. So the first
 * write to the checkpoint folder counts as the program's answer, and the GPU is taken for it. */
#ifndef RUN_RESERVATION_H
#define RUN_RESERVATION_H

#include "client/session.h"

struct reservation {
    struct session *session;
    const struct session_request *request;
    const char *checkpoints;
    int watch;          /* readable once the program writes there during an offer; or -1 */
    int64_t taken_till; /* 0 until the GPU has been taken, which happens once */
    int64_t pong_at;    /* 0 for none */
};

/* Call it when the session has caught up, and when reservation_due() has passed. */
void reservation_update(struct reservation *reservation);

int64_t reservation_due(const struct reservation *reservation);

void reservation_stop_watching(struct reservation *reservation);

#endif
