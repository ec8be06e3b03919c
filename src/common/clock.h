/* The monotonic clock, and deadlines on it. */
#pragma once

#include <limits.h>
#include <poll.h>
#include <stdint.h>
#include <time.h>

#define CLOCK_NEVER INT64_MAX

static inline int64_t clock_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline int64_t clock_ms(void)
{
    return clock_ns() / 1000000;
}

/* The same clock as of the kernel's last tick, which never takes a system call to read. */
static inline int64_t clock_coarse_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* A negative timeout means none. Rounds up, so that no wait ends early. */
static inline int64_t clock_deadline(int64_t timeout_ms)
{
    return timeout_ms < 0 ? CLOCK_NEVER : clock_ms() + timeout_ms + 1;
}

/* The time left, as poll() takes it. */
static inline int clock_left(int64_t deadline)
{
    if (deadline == CLOCK_NEVER)
        return -1;
    int64_t left = deadline - clock_ms();
    if (left < 0)
        return 0;
    return left > INT_MAX ? INT_MAX : (int)left;
}

static inline void clock_pause(int64_t ms)
{
    int64_t deadline = clock_deadline(ms);

    while (clock_left(deadline))
        poll(NULL, 0, clock_left(deadline));
}
