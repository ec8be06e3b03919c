/* The timeline as one HTML file, which has no script and fetches nothing. */
#pragma once

#include "admin/timeline/model.h"

/* The stretches must have been stacked. The caller frees the result. */
GString *page_compose(struct timeline *timeline);
