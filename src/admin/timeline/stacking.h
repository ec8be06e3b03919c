/* Which stretches are drawn, and where in their rows. */
#pragma once

#include "admin/timeline/model.h"

/* Gives the largest stretches slots, and lists them in their runs. Sums the rest in their rows. */
void stacking_arrange(struct timeline *timeline);
