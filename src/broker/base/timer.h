/* libevent's timers, in the units that the broker counts in. */
#pragma once

#include <event2/event.h>
#include <glib.h>
#include <stdint.h>

/* The first two parameters of a callback, which mean nothing for a timer. */
#define TIMER_UNUSED evutil_socket_t no_fd G_GNUC_UNUSED, short what G_GNUC_UNUSED

static inline void timer_set_us(struct event *timer, int64_t left)
{
    if (left < 0)
        left = 0;
    event_add(timer, &(struct timeval){left / 1000000, left % 1000000});
}
