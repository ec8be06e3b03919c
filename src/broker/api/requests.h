/* What the broker does with its clients' messages. */
#ifndef BROKER_API_REQUESTS_H
#define BROKER_API_REQUESTS_H

#include "broker/state.h"

/* A listener's callback, whose context is the broker. */
void requests_accept(int fd, bool local, void *context);

#endif
