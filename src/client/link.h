/* A client's connection to a broker: finding it, greeting it, and passing whole messages. */
#pragma once

#include <sys/socket.h>
#include <sys/types.h>

#include "client/endpoint.h"
#include "wire/message.h"
#include "wire/token.h"

#define LINK_ANSWER_MS 30000 /* the timeout for answers that a broker gives at once */

/* Where the first broker was found. The client looks there for the next one. */
struct link_origin {
    struct sockaddr_storage address;
    socklen_t length;
    uid_t uid;
    char token[TOKEN_SIZE];
};

struct link {
    int fd; /* -1 when closed */
    unsigned port;
    struct link_origin origin;
    bool lost;      /* the other end has closed */
    bool untrusted; /* the broker runs as neither the first broker's user, this user nor root */
    uint8_t *buffer;
    size_t capacity;
    size_t filled;
    size_t consumed; /* the frame that was returned last */
};

/* Connects, sends `hello` with the version and token filled in, and reads the welcome. errno is
 * ECONNREFUSED if no broker is there. The link needs closing even after a failure. */
int link_open(struct link *link, const struct endpoint *endpoint, struct wire_message hello,
              struct wire_message *welcome, struct problem *problem);

/* Connects to a later broker and sends `hello`, without waiting for the welcome. */
int link_reopen(struct link *link, struct wire_message hello);
void link_close(struct link *link);

int link_send(struct link *link, const struct wire_message *message, struct problem *problem);

/* Returns 1 with a message, whose strings last until the next call, or 0 at the deadline. The
 * broker's WIRE_ERROR is a failure with its text. */
int link_receive(struct link *link, int64_t deadline, struct wire_message *message,
                 struct problem *problem);

/* Reads the answer to a request, which must be of the given type. */
int link_expect(struct link *link, enum wire_type type, struct wire_message *message,
                struct problem *problem);

/* These set the message for a broker that has stopped, or does not answer, and return -1. */
int link_lost(const struct link *link, struct problem *problem);
int link_silent(const struct link *link, struct problem *problem);

/* Whether the broker still has its end open. */
bool link_is_alive(const struct link *link);
