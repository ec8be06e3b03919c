/* Wrappers return from many places, so their locks are released at the end of a scope. */
#pragma once

#include <pthread.h>

static inline pthread_mutex_t *locked_begin(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}

static inline void locked_end(pthread_mutex_t *const *mutex)
{
    pthread_mutex_unlock(*mutex);
}

/* Holds a mutex until the block ends. */
#define LOCKED(mutex)                                                                  \
    __attribute__((cleanup(locked_end), unused)) pthread_mutex_t *const held_##mutex = \
        locked_begin(&(mutex))
