/* AGA's names in the abstract socket namespace.
 *
 * Every user can reach such a name, only one socket can have it, and it vanishes with its last
 * descriptor, so nothing is ever stale and no folder needs sharing.
 *
 *   aga/broker/PORT         where a broker listens
 *   aga/gpu/UUID            the lock of the broker that manages a GPU
 *   aga/use/UUID/PORT/TAG   a mark: that broker, or a job that it granted the GPU to, is alive
 *
 * Jobs' marks outlive their broker, and tell the next one which GPUs it may not grant yet. */
#ifndef WIRE_NAMES_H
#define WIRE_NAMES_H

#include <sys/socket.h>
#include <sys/un.h>

#define NAMES_DEFAULT_PORT 11234

struct socket_name {
    struct sockaddr_un address;
    socklen_t length;
};

struct socket_name names_broker(unsigned port);

/* These return a descriptor that holds the name, or -1 with errno (EADDRINUSE: it is taken). */
int names_bind(struct socket_name name);
int names_lock_gpu(const char *uuid);
int names_mark_gpu(const char *uuid, unsigned port);

/* Calls `found` for each broker (with no UUID) and each mark. A name may come more than once. */
void names_scan(void (*found)(const char *uuid, unsigned port, void *context), void *context);

#endif
