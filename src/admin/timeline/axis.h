/* Round local times to mark a stretch of time with, from seconds to years. */
#pragma once

#include <glib.h>
#include <stdint.h>

struct tick {
    int64_t at; /* Unix time in milliseconds, like all times here */
    char label[24];
    char beneath[24]; /* the day or the year, where that is new; otherwise empty */
};

/* Returns about ten at most. */
GArray *axis_ticks(int64_t since, int64_t until);

struct time_text {
    char text[48];
};

/* In local time, as g_date_time_format() would. */
struct time_text axis_time(int64_t at, const char *format);
