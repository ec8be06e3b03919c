/* The lower part of top: foreign processes, the jobs that run, the queue, and recent failures. */
#pragma once

#include <jansson.h>

#include "admin/top/screen.h"

/* If `folded`, a sweep is one row. */
struct job_list *job_list_new(const json_t *status, bool folded);
void job_list_free(struct job_list *list);

int job_list_length(const struct job_list *list);

/* Draws a heading on `line`, and below it `count` rows from `first`. */
void job_list_draw(const struct job_list *list, struct box line, int first, int count);

/* How a job in this state looks. */
enum style job_list_style(const char *state);
