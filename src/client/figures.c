/* libaga's calls by which a program tells the scheduler about itself. */
#include <poll.h>

#include "client/handle.h"

#define LONGEST_SECONDS 1e6

/* Figures are optional, so this neither waits for a busy broker nor fails. */
static void send_figures(aga_t *aga, struct wire_message message)
{
    struct pollfd writable = {.fd = aga->session.link.fd, .events = POLLOUT};
    struct problem ignored;

    message.type = WIRE_FIGURES;
    if (poll(&writable, 1, 0) > 0)
        link_send(&aga->session.link, &message, &ignored);
}

static int enter_with_time(aga_t *aga, double seconds)
{
    if (!(seconds >= 0 && seconds <= LONGEST_SECONDS))
        return handle_fail(AGA_INVALID, "%g is not a time that passed; report it in seconds",
                           seconds);
    return handle_enter(aga);
}

static uint64_t microseconds(double seconds)
{
    return seconds < 1e-6 ? 1 : (uint64_t)(seconds * 1e6);
}

int aga_report_step(aga_t *aga, double seconds)
{
    int result = enter_with_time(aga, seconds);

    if (result < 0)
        return result;

    bool on_gpu = aga->session.status == WIRE_GRANTED;
    double mean = steps_add(&aga->steps, on_gpu, seconds);

    if (mean > 0)
        send_figures(aga, (struct wire_message){.step = microseconds(mean), .on_cpu = !on_gpu});
    return handle_leave(aga, AGA_OK);
}

int aga_report_move(aga_t *aga, double seconds)
{
    int result = enter_with_time(aga, seconds);

    if (result < 0)
        return result;
    send_figures(aga, (struct wire_message){.move = microseconds(seconds)});
    return handle_leave(aga, AGA_OK);
}

int aga_report_memory(aga_t *aga, uint64_t bytes)
{
    int result = handle_enter(aga);

    if (result < 0)
        return result;
    send_figures(aga, (struct wire_message){.memory = bytes});
    return handle_leave(aga, AGA_OK);
}
