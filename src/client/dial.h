/* Opening a socket to a broker. errno is ECONNREFUSED if none is there. */
#ifndef CLIENT_DIAL_H
#define CLIENT_DIAL_H

#include "client/link.h"

int dial_local(const struct endpoint *endpoint, struct problem *problem);
int dial_tcp(const struct endpoint *endpoint, struct problem *problem);

#endif
