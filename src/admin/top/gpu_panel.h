/* The upper part of top: each GPU, how busy it has been, and who has it. */
#pragma once

#include <jansson.h>

#include "admin/top/screen.h"

/* Draws a heading on `line`, and below it `count` GPUs from `first`, each `height` lines tall. */
void gpu_panel_draw(const json_t *status, struct box line, int first, int count, int height);
