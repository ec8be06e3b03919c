/* The broker's status, about once a second. A thread fetches it, so that the screen and the keys
 * work while the broker hangs or restarts, or a user's name is slow to look up. */
#pragma once

#include <jansson.h>

#include "client/link.h"

struct news {
    json_t *status;         /* NULL if none has come since the last call; the caller's to free */
    struct problem trouble; /* empty while the broker answers */
};

/* Takes over the link, and runs until the process ends. Returns NULL on failure. */
struct feed *feed_start(const struct endpoint *endpoint, struct link link, struct problem *problem);

/* Readable when there is news. */
int feed_fd(const struct feed *feed);
struct news feed_take(struct feed *feed);
