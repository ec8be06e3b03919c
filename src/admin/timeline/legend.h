/* What the picture's colours and marks mean. */
#pragma once

#include "admin/timeline/model.h"

#define LEGEND_COLOURS 10 /* the last is for everyone else */

/* Gives each run its user's colour, or one of its own if all are one user's, and lists them. */
void legend_colour_runs(GString *page, struct timeline *timeline);

/* Explains the marks that the picture has. */
void legend_explain_marks(GString *page, const struct timeline *timeline, bool moves);
