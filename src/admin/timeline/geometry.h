/* Where things are in the picture, in its pixels. */
#pragma once

#include "admin/timeline/model.h"

#define PICTURE_WIDTH 1180
#define PLOT_LEFT 150
#define PLOT_WIDTH 1000
#define LETTER_WIDTH 7.2 /* of the picture's monospaced font */

static inline double geometry_x(const struct timeline *timeline, int64_t at)
{
    return PLOT_LEFT + PLOT_WIDTH * (double)(at - timeline->since) /
                           (double)(timeline->until - timeline->since);
}
