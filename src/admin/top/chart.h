/* Small pictures made of characters. */
#pragma once

#include <jansson.h>

#include "admin/top/screen.h"

#define CHART_SAMPLES 120 /* that the broker keeps, one a second */

/* Percentages, the newest at the right, in `height` lines from `box` down. */
void chart_history(struct box box, int height, const json_t *samples);

/* Fills the box with parts of a whole: what is used, and what is granted beyond that. */
void chart_memory(struct box box, double used, double granted);
