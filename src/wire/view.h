/* Which cards a process can see, as a number to compare between client and broker.
 *
 * Containers and device cgroups hide cards and renumber the rest, so an index means the same card
 * to two processes on one machine only if their views are equal. */
#pragma once

#include <stdint.h>

/* Never 0, which stands for a view that is not known. */
uint64_t view_of_process(void);
