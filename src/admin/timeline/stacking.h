/* Which stretches are drawn, and where in their rows. */
#ifndef ADMIN_TIMELINE_STACKING_H
#define ADMIN_TIMELINE_STACKING_H

#include "admin/timeline/model.h"

/* Gives the largest stretches slots, and lists them in their runs. Sums the rest in their rows. */
void stacking_arrange(struct timeline *timeline);

#endif
