/* Values written as CSV or JSON. There may be thirty million, so each goes straight into room that
 * the caller has made, and these return its end. They add no NUL. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define CELL_MAX 32       /* bytes, but for what a text adds */
#define CELL_PER_LETTER 6 /* at most, for each of its bytes */

struct cells {
    bool json;

    /* The last date that was written, which the next is likely to share. */
    int64_t day;
    char date[sizeof "2026-03-01T"];
};

static inline char *cells_bytes(char *to, const char *bytes, size_t count)
{
    memcpy(to, bytes, count);
    return to + count;
}

static inline char *cells_raw(char *to, const char *text)
{
    return cells_bytes(to, text, strlen(text));
}

/* A negative value is an empty cell, or null. */
char *cells_number(const struct cells *cells, char *to, int64_t number);
/* Zeros at the end are left out. */
char *cells_thousandths(const struct cells *cells, char *to, int64_t thousandths);
/* Unix milliseconds, as ISO 8601 in UTC. */
char *cells_moment(struct cells *cells, char *to, int64_t ms);

/* Whatever the text holds, no terminal and no spreadsheet acts on it. */
char *cells_text(const struct cells *cells, char *to, const char *text);
