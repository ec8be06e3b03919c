/* Walking a GQueue whose links are embedded in its elements. For code that links GLib. */
#ifndef COMMON_QUEUE_H
#define COMMON_QUEUE_H

#include <glib.h>

/* The body may unlink or free the element in hand, but no other. */
#define QUEUE_FOREACH(element, queue)          \
    for (GList *link_ = (queue)->head, *next_; \
         link_ && ((element) = link_->data, next_ = link_->next, 1); link_ = next_)

#endif
