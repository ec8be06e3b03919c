/* Restart mode, for programs that can checkpoint themselves but not move.
 *
 * The job starts with no GPU visible, and keeps its place in the queue. When its turn comes, a file
 * appears. The program then saves its state and exits with status 75, and is run again
 * with the GPU held. */
#pragma once

#include "client/session.h"
#include "common/paths.h"
#include "run/restart_offer.h"

struct restart {
    struct session *session;
    struct path folder; /* the job's own, removed when it ends */
    struct path checkpoints;
    struct path notice;
    bool told;
    int64_t notice_till;        /* the earliest that it may be removed; 0 while there is none */
    struct restart_offer offer; /* whose request the caller sets */
};

/* Makes the folder under `parent` (NULL: the usual place), and names it in the environment. */
int restart_open(struct restart *restart, struct session *session, const char *parent,
                 struct problem *problem);

/* Takes in the broker's news, and updates the notice. */
void restart_handle_broker(struct restart *restart);

/* When to call restart_handle_broker() even if no descriptor is readable, or CLOCK_NEVER. */
int64_t restart_due(const struct restart *restart);

/* Whether this wait status asks for the program to be run again. Removes the notice. */
bool restart_is_wanted(struct restart *restart, int status);

/* After a failure, checkpoints are kept, since they may be all that is left of the work. */
void restart_close(struct restart *restart, int status);
