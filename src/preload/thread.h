/* Threads of the interposer's own, in somebody else's process. */
#pragma once

#include <pthread.h>
#include <signal.h>

/* Starts a thread that takes none of the program's signals. */
static inline int thread_start(pthread_t *thread, void *(*run)(void *))
{
    sigset_t all;
    sigset_t before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);

    int error = pthread_create(thread, NULL, run, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error ? -1 : 0;
}
