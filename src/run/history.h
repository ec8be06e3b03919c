/* The user's own record of their runs: a line of JSON for each, as agarun(1) describes. */
#pragma once

#include <stdint.h>
#include <time.h>

#define HISTORY_PATIENCE_MS 500

struct history_entry {
    uint64_t job; /* 0 with no broker */
    const char *name;
    char *const *command;
    const char *gpus; /* that it held throughout, with commas */
    time_t began;
    int64_t waited_ms;
    int64_t ran_ms;
    int status; /* from waitpid() */
};

/* Never fails or delays a job. `path` is NULL for the default file in the home directory, and
 * errors are then not printed. */
void history_record(const char *path, const struct history_entry *entry);

/* For the keeper, which is about to exit and so needs no child. The first formats the start of a
 * line. The second completes it and appends it to the default file, with no timeout. */
char *history_begin_line(const struct history_entry *entry);
void history_append_line(const char *beginning, int64_t ran_ms, int status);
