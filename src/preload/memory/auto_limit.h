/* The cap of a job under --gpus auto, which the broker moves. Guarded by the account's lock. */
#pragma once

#include <stdint.h>

struct auto_limit {
    uint64_t cap;  /* 0 until the broker has said */
    uint64_t peak; /* the most that this process has seen its job have */
};

extern struct auto_limit auto_limit;

/* Asks the broker for a cap of at least `need`. The broker answers at once, perhaps with less. */
void auto_limit_raise(uint64_t need);
