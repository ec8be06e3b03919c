/* One whole picture of top's screen. */
#pragma once

#include "admin/top/job_list.h"

/* The part of a list that is on the screen. Drawing keeps `first` in range, and sets the rest. */
struct window {
    int first;
    int shown;
    int total;
};

struct frame {
    json_t *status;
    struct job_list *list;  /* made from it */
    struct problem trouble; /* why that is out of date; otherwise empty */
    bool unfolded;
    struct window gpus;
    struct window rows;
};

void frame_draw(struct frame *frame, int lines, int width);
