#include "run/restart_offer.h"

#include <sys/inotify.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/descriptors.h"

#define SAVING_MS 10000 /* from the first write to the program's exit */
/* The pong is late on purpose, since agarun cannot promise that the program would take an offer in
 * time. A late pong only restores the job's place in the queue. */
#define PONG_DELAY_MS 1000

void restart_offer_stop_watching(struct restart_offer *offer)
{
    if (offer->watch >= 0)
        close(offer->watch);
    offer->watch = -1;
}

/* A failure is ignored: the program then has only the offer's own time to save. */
static void start_watching(struct restart_offer *offer)
{
    offer->watch = descriptors_lift(inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
    if (offer->watch >= 0 && inotify_add_watch(offer->watch, offer->checkpoints,
                                               IN_CREATE | IN_MODIFY | IN_MOVED_TO) < 0)
        restart_offer_stop_watching(offer);
}

static void take_once_saving(struct restart_offer *offer)
{
    struct problem ignored;

    if (offer->watch < 0)
        start_watching(offer);
    if (poll(&(struct pollfd){offer->watch, POLLIN, 0}, 1, 0) <= 0)
        return;
    restart_offer_stop_watching(offer);
    offer->taken_till = clock_deadline(SAVING_MS);
    session_ask(offer->session, WIRE_TRY, offer->request, &ignored);
}

static void give_back(const struct restart_offer *offer)
{
    struct problem ignored;

    session_release(offer->session, &ignored);
    session_ask(offer->session, WIRE_STANDBY, offer->request, &ignored);
}

static void pong_late(struct restart_offer *offer)
{
    if (!offer->session->pinged) {
        offer->pong_at = 0;
    } else if (!offer->pong_at) {
        offer->pong_at = clock_deadline(PONG_DELAY_MS);
    } else if (!clock_left(offer->pong_at)) {
        offer->pong_at = 0;
        session_pong(offer->session, 0);
    }
}

void restart_offer_update(struct restart_offer *offer)
{
    enum wire_request_status status = offer->session->status;

    if (status == WIRE_OFFERED && !offer->taken_till)
        take_once_saving(offer);
    else
        restart_offer_stop_watching(offer);
    if (status == WIRE_GRANTED && !clock_left(offer->taken_till))
        give_back(offer);
    pong_late(offer);
}

int64_t restart_offer_due(const struct restart_offer *offer)
{
    if (offer->session->status == WIRE_GRANTED)
        return offer->taken_till;
    return offer->pong_at ? offer->pong_at : CLOCK_NEVER;
}
