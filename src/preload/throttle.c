#include "preload/throttle.h"

#include "common/clock.h"
#include "preload/locked.h"
#include "preload/wakeup.h"

_Atomic int64_t throttle_allowance = THROTTLE_OPEN;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t refilled = PTHREAD_COND_INITIALIZER;
static unsigned callers;
static int64_t left_at;

void throttle_wait(void)
{
    LOCKED(lock);
    callers++;
    while (throttle_allowance-- <= 0) {
        wakeup_signal();
        pthread_cond_wait(&refilled, &lock);
    }
    callers--;
    left_at = clock_ms();
}

int64_t throttle_set(int64_t allowance)
{
    LOCKED(lock);
    int64_t left = atomic_exchange(&throttle_allowance, allowance);

    if (allowance)
        pthread_cond_broadcast(&refilled);
    return left > 0 ? left : 0;
}

bool throttle_has_callers(void)
{
    LOCKED(lock);
    return callers > 0 && throttle_allowance <= 0;
}

int64_t throttle_quiet_since(void)
{
    LOCKED(lock);
    return callers ? clock_ms() : left_at;
}
