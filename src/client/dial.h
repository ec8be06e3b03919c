/* Opening a socket to a broker. errno is ECONNREFUSED if none is there. */
#pragma once

#include "client/link.h"

int dial_local(const struct endpoint *endpoint, struct problem *problem);
int dial_tcp(const struct endpoint *endpoint, struct problem *problem);

/* Connects to an address within `timeout_ms`. Returns the socket, or -1 with errno. */
int dial_address(const struct sockaddr *address, socklen_t length, int timeout_ms);

/* False if the broker should be private but is another user's. Anyone can bind a name. */
bool dial_may_trust(int fd, unsigned port);

/* Whether a process of this user listens as that port's broker. */
bool dial_finds_own(unsigned port);
