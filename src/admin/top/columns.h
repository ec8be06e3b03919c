/* Sharing the screen's width among a table's columns. */
#pragma once

#include <stddef.h>

#include "admin/top/screen.h"

struct column {
    const char *heading;
    int least;  /* the narrowest that it may be cut to; below this it is left out */
    int rank;   /* the highest is the first to be left out; 0 never is */
    bool right; /* aligned */
    int wanted; /* what its contents take */

    int x;
    int width; /* 0 if it is left out */
};

/* Makes `wanted` enough for this text too. */
void column_admit(struct column *column, const char *text);

void columns_arrange(struct column *columns, size_t count, int width);
void columns_draw_headings(const struct column *columns, size_t count, struct box line);

struct box column_box(const struct column *column, int y);
void column_put(const struct column *column, int y, enum style style, const char *text);
