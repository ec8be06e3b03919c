#include "run/reservation.h"

#include <sys/inotify.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/descriptors.h"

#define SAVING_MS 10000 /* from the first write to the program's exit */
/* Too late for the ping, since nobody can say that the program would answer an offer in time. It
 * only gets the job its place in the queue back. */
#define PONG_DELAY_MS 1000

void reservation_stop_watching(struct reservation *reservation)
{
    if (reservation->watch >= 0)
        close(reservation->watch);
    reservation->watch = -1;
}

/* Without a watch the program has only the offer's own time, so a failure is no matter. */
static void start_watching(struct reservation *reservation)
{
    reservation->watch = descriptors_lift(inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
    if (reservation->watch >= 0 && inotify_add_watch(reservation->watch, reservation->checkpoints,
                                                     IN_CREATE | IN_MODIFY | IN_MOVED_TO) < 0)
        reservation_stop_watching(reservation);
}

static void take_once_saving(struct reservation *reservation)
{
    struct problem ignored;

    if (reservation->watch < 0)
        start_watching(reservation);
    if (poll(&(struct pollfd){reservation->watch, POLLIN, 0}, 1, 0) <= 0)
        return;
    reservation_stop_watching(reservation);
    reservation->taken_till = clock_deadline(SAVING_MS);
    session_ask(reservation->session, WIRE_TRY, reservation->request, &ignored);
}

static void give_back(const struct reservation *reservation)
{
    struct problem ignored;

    session_release(reservation->session, &ignored);
    session_ask(reservation->session, WIRE_STANDBY, reservation->request, &ignored);
}

static void pong_late(struct reservation *reservation)
{
    if (!reservation->session->pinged) {
        reservation->pong_at = 0;
    } else if (!reservation->pong_at) {
        reservation->pong_at = clock_deadline(PONG_DELAY_MS);
    } else if (!clock_left(reservation->pong_at)) {
        reservation->pong_at = 0;
        session_pong(reservation->session, 0);
    }
}

void reservation_update(struct reservation *reservation)
{
    enum wire_request_status status = reservation->session->status;

    if (status == WIRE_OFFERED && !reservation->taken_till)
        take_once_saving(reservation);
    else
        reservation_stop_watching(reservation);
    if (status == WIRE_GRANTED && !clock_left(reservation->taken_till))
        give_back(reservation);
    pong_late(reservation);
}

int64_t reservation_due(const struct reservation *reservation)
{
    if (reservation->session->status == WIRE_GRANTED)
        return reservation->taken_till;
    return reservation->pong_at ? reservation->pong_at : CLOCK_NEVER;
}
