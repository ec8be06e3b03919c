/* One job in the picture: a bar for each of its stretches, and an arrow for each move. */
#pragma once

#include "admin/timeline/model.h"

void bars_draw(GString *page, const struct timeline *timeline, const struct run *run);

/* These go on top of every job's bars. Returns how many it drew. */
int bars_draw_moves(GString *page, const struct timeline *timeline, const struct run *run);
