/* Walking a GQueue whose links are embedded in its elements. For code that links GLib. */
#pragma once

#include <glib.h>

/* The body may unlink or free the element in hand, but no other. */
#define QUEUE_FOREACH(element, queue)          \
    for (GList *link_ = (queue)->head, *next_; \
         link_ && ((element) = link_->data, next_ = link_->next, 1); link_ = next_)
