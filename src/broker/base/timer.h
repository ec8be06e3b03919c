/* libevent's timers, in the units that the broker counts in. */
#ifndef BROKER_BASE_TIMER_H
#define BROKER_BASE_TIMER_H

#include <event2/event.h>
#include <stdint.h>

static inline void timer_set_us(struct event *timer, int64_t left)
{
    if (left < 0)
        left = 0;
    event_add(timer, &(struct timeval){left / 1000000, left % 1000000});
}

#endif
