/* What the benchmarks are written with. */
#pragma once

#include <aga.h>
#include <err.h>
#include <spawn.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static inline double now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static inline int compare(const void *a, const void *b)
{
    double difference = *(const double *)a - *(const double *)b;

    return (difference > 0) - (difference < 0);
}

/* Leaves the samples sorted. */
static inline double median(double *samples, size_t count)
{
    qsort(samples, count, sizeof *samples, compare);
    return samples[count / 2];
}

static inline void check_aga(int result)
{
    if (result < 0)
        errx(EXIT_FAILURE, "%s", aga_last_error());
}

/* `stream`, unless it is -1, becomes the command's input and output. */
static inline pid_t spawn(char *const *words, int stream)
{
    posix_spawn_file_actions_t actions;
    pid_t pid;

    posix_spawn_file_actions_init(&actions);
    for (int fd = STDIN_FILENO; stream >= 0 && fd <= STDOUT_FILENO; fd++)
        posix_spawn_file_actions_adddup2(&actions, stream, fd);
    if (posix_spawnp(&pid, words[0], &actions, NULL, words, environ) != 0)
        errx(EXIT_FAILURE, "cannot run %s", words[0]);
    posix_spawn_file_actions_destroy(&actions);
    return pid;
}
