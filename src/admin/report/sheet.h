/* What the three formats of a report have in common. */
#pragma once

#include "admin/report/pages.h"

enum grouping {
    BY_USER,
    BY_JOB,
    BY_GPU,
};

extern const char *const grouping_names[]; /* ends with NULL */

struct sheet {
    enum grouping by;
    struct pages pages;
    GHashTable *users; /* names by uid */
};

const char *sheet_user(struct sheet *sheet, const struct row *row);

/* Returns the next GPU in a row's list of keys, and moves *keys past it. NULL at the end. */
const json_t *sheet_next_gpu(const struct sheet *sheet, const char **keys);

/* "running", or how the job ended. */
const char *sheet_state(const struct row *row);

/* These are negative where there is none. A status is as a shell gives it. */
int64_t sheet_exit_status(const struct row *row);
int64_t sheet_signal(const struct row *row);
double sheet_share(const struct row *row);
double sheet_utilisation(const struct row *row); /* percent */

/* Fails if any of the standard output could not be written. */
int sheet_flush(struct problem *problem);

int sheet_print_table(struct sheet *sheet, struct problem *problem);
int sheet_print_csv(struct sheet *sheet, struct problem *problem);
int sheet_print_json(struct sheet *sheet, struct problem *problem);
