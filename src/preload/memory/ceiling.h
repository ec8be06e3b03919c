/* The cap of a job under --gpus auto, which the broker moves. Guarded by the account's lock. */
#ifndef PRELOAD_MEMORY_CEILING_H
#define PRELOAD_MEMORY_CEILING_H

#include <stdint.h>

struct ceiling {
    uint64_t cap;  /* 0 until the broker has said */
    uint64_t peak; /* the most that this process has seen its job have */
};

extern struct ceiling ceiling;

/* Asks the broker for a cap of at least this much. It answers at once, with what is to be had. */
void ceiling_raise(uint64_t need);

#endif
