#include "preload/wakeup.h"

#include <stdatomic.h>
#include <sys/eventfd.h>

#include "common/descriptors.h"

static atomic_int wakeup_fd = -1;

int wakeup_open(void)
{
    return wakeup_fd = descriptors_lift(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
}

void wakeup_signal(void)
{
    if (wakeup_fd >= 0)
        eventfd_write(wakeup_fd, 1);
}

void wakeup_clear(void)
{
    eventfd_t count;

    eventfd_read(wakeup_fd, &count);
}
