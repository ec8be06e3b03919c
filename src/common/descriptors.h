/* Keeping track of which descriptors a process holds. */
#pragma once

#include <stddef.h>
#include <sys/socket.h>

/* Closes every descriptor, the standard three included, but those in `keep`. */
void descriptors_close_except(const int *keep, size_t count);

/* Moves a new descriptor above standard error, in case the program was started with that closed
 * and prints to it. Passes -1 through. */
int descriptors_lift(int fd);

/* Who is at the other end of a Unix socket. For any other, the pid is 0 and the uid is -1. */
struct ucred descriptors_peer(int fd);
