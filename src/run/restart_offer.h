/* Answers the broker for a restartable program, which learns of an offer only from a file.
 *
 * An offer that another job wants lapses before most programs could save and exit. So the first
 * write to the checkpoint folder counts as the program's answer, and the GPU is taken for it. */
#pragma once

#include "client/session.h"

struct restart_offer {
    struct session *session;
    const struct session_request *request;
    const char *checkpoints;
    int watch;          /* readable once the program writes there during an offer; or -1 */
    int64_t taken_till; /* 0 until the GPU has been taken, which happens once */
    int64_t pong_at;    /* 0 for none */
};

/* Call it when the session has caught up, and when restart_offer_due() has passed. */
void restart_offer_update(struct restart_offer *offer);

int64_t restart_offer_due(const struct restart_offer *offer);

void restart_offer_stop_watching(struct restart_offer *offer);
