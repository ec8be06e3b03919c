#include "preload/bell.h"

#include <stdatomic.h>
#include <sys/eventfd.h>

#include "common/descriptors.h"

static atomic_int bell = -1;

int bell_open(void)
{
    return bell = descriptors_lift(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
}

void bell_ring(void)
{
    if (bell >= 0)
        eventfd_write(bell, 1);
}

void bell_silence(void)
{
    eventfd_t rings;

    eventfd_read(bell, &rings);
}
