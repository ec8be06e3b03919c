/* The Xid errors of a GPU, in a ring that every listener reads at its own pace. */
#pragma once

#include "machine/machine.h"

enum {
    XID_FELL_OFF_THE_BUS = 79,
};

void xid_raise(struct gpu *gpu, uint32_t xid);

/* Takes the Xid after `*cursor`, if there is one. A new listener starts at `gpu->xid_count`. */
bool xid_next(struct gpu *gpu, uint32_t *cursor, uint32_t *xid);
