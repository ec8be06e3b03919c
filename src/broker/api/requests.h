/* What the broker does with its clients' messages. */
#pragma once

#include "broker/api/api.h"

/* A listener's callback, whose context is a struct api. */
void requests_accept(int fd, bool local, void *context);

/* Cuts off every client, and leaves the jobs as they are, for the next broker. */
void requests_close(struct api *api);
