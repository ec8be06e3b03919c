/* The sockets that clients connect to. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>

#include "common/problem.h"

struct listener {
    void (*accepted)(int fd, bool local, void *context); /* set these two before opening */
    void *context;
    struct evconnlistener *socket;
    unsigned count;
    struct event *pause; /* ends a pause in accepting */
};

/* These leave errno at EADDRINUSE if the port is taken. */
int listener_open_local(struct listener *listener, struct event_base *base, unsigned port,
                        struct problem *problem);
int listener_open_tcp(struct listener *listener, struct event_base *base, const char *address,
                      unsigned port, struct problem *problem);

void listener_close(struct listener *listener);
