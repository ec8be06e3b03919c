/* A web server for one page. Its clients cannot use up the broker's time or descriptors. */
#pragma once

#include <event2/buffer.h>
#include <event2/event.h>

#include "common/options.h"

option_parser http_parse_address; /* const char *, once it is known to be [HOST:]PORT */

typedef void http_writer(struct evbuffer *text, void *context);

/* `address` is [HOST:]PORT. errno is EADDRINUSE if that is taken. */
struct http *http_open(struct event_base *base, const char *address, http_writer *write,
                       void *context, struct problem *problem);
void http_close(struct http *http);
