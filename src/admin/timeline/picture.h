/* The timeline as SVG. page.c has the styles of its classes. */
#pragma once

#include "admin/timeline/model.h"

/* The stretches must have been stacked. Sets each row's place, and returns how many moves it drew.
 */
int picture_draw(GString *page, struct timeline *timeline);
