/* Which of the interposer's measures apply to this process. None does before cuInit, nor in a child
 * that was forked after it, where the driver refuses every call. */
#ifndef PRELOAD_FEATURES_H
#define PRELOAD_FEATURES_H

#include <stdatomic.h>

#include "client/terms.h"

struct features {
    atomic_bool capped;  /* its job has a share of the memory */
    atomic_bool paced;   /* and of the time */
    atomic_bool swaps;   /* its memory may be parked */
    atomic_bool counted; /* it is capped or swaps, so its memory is counted */
    struct terms terms;
};

extern struct features features;

void features_begin(void);

#endif
