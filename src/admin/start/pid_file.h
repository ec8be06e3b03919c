/* The pid file, for scripts and service managers. AGA itself finds a running broker by its socket
 * alone, since a home directory may be shared between hosts, full or hung.
 *
 * `path` is NULL for the usual file in the home directory. Failing to write that one is no
 * error. */
#pragma once

#include <sys/types.h>

#include "common/paths.h"
#include "common/problem.h"

enum pid_file_state {
    PID_FILE_ABSENT, /* or not to be read */
    PID_FILE_GARBLED,
    PID_FILE_STALE,
    PID_FILE_LIVE,
};

struct pid_file {
    struct path path;
    enum pid_file_state state;
    pid_t pid;
    unsigned port; /* of a live broker */
};

void pid_file_read(const char *path, struct pid_file *file);

/* Fails with the sentence for a garbled file. */
int pid_file_garbled(const struct pid_file *file, struct problem *problem);

/* Writes this process's pid. Returns an exit code. */
int pid_file_create(const char *path, struct problem *problem);

/* Removes the file if it holds this process's pid. */
void pid_file_remove(const char *path);
