/* The terminal, whatever its locale and colours. Nothing drawn here can leave its box. */
#pragma once

#include <stdbool.h>

#include "common/problem.h"

enum style {
    STYLE_PLAIN,
    STYLE_FAINT,
    STYLE_TITLE,
    STYLE_HEADING,
    STYLE_BUSY,
    STYLE_ON_CPU,
    STYLE_WAITING,
    STYLE_FOREIGN,
    STYLE_ALARM,
    STYLES
};

/* Part of one line. */
struct box {
    int y;
    int x;
    int width;
};

struct glyphs {
    const char *levels[9]; /* a cell that is filled by that many eighths, from below */
    const char *used;
    const char *granted;
    const char *free;
    const char *cut; /* ends text that does not fit */
};

int screen_open(struct problem *problem);
void screen_close(void);

const struct glyphs *screen_glyphs(void);

/* How many cells screen_put() would take, given the room. */
int screen_width(const char *text);

/* Draws any text as plain text, and takes what that covers off the box. */
void screen_put(struct box *box, enum style style, const char *text);
void screen_print(struct box *box, enum style style, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* The same at the box's right end. */
void screen_put_right(struct box *box, enum style style, const char *text);
/* Draws a glyph up to `count` times. */
void screen_repeat(struct box *box, enum style style, const char *glyph, int count);
