/* One client's socket: who is at the other end, and whole messages in both directions. */
#pragma once

#include <event2/buffer.h>
#include <event2/event.h>
#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

#include "wire/message.h"

#define CONNECTION_NO_UID ((uid_t) - 1) /* over TCP */

struct connection;

struct connection_handlers {
    void (*received)(struct connection *connection, const struct wire_message *message);
    /* Says how many milliseconds to wait before reading. */
    int64_t (*delay)(const struct connection *connection);
    /* Is the last call, and always comes from the event loop, never from a function below. */
    void (*closed)(struct connection *connection);
};

struct connection {
    pid_t pid; /* from the kernel; 0 if it cannot say */
    uid_t uid;

    /* For the handlers. */
    struct api *api;
    struct member *member;
    struct quota *quota;
    size_t *unread_by_user; /* a sum that this connection adds its unsent bytes to */
    bool greeted;
    void (*abandoned)(struct connection *connection); /* called on closing, if set */
    void *pending;                                    /* the data of whoever set `abandoned` */
    GList link;

    int fd;
    struct event *readable;
    struct event *writable;
    uint8_t *input; /* the beginning of a message */
    size_t input_size;
    struct evbuffer *output; /* NULL until the client has fallen behind */
    const struct connection_handlers *handlers;
    bool closing;
    bool delayed;
};

struct connection *connection_new(struct event_base *base, int fd, bool local,
                                  const struct connection_handlers *handlers);
void connection_free(struct connection *connection);

void connection_send(struct connection *connection, const struct wire_message *message);

/* Whether earlier messages are still waiting for the client to read. */
bool connection_is_behind(const struct connection *connection);

/* Sends an error, reads no more, and closes. */
void connection_reject(struct connection *connection, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Blocks to write what is pending, and keeps the socket open until this process ends. */
void connection_linger(struct connection *connection);
