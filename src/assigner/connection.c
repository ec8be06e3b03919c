#include "assigner/connection.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/socket.h>

#define BACKLOG_MAX (1U << 20) /* bytes unread by a client that keeps asking */

static void end(struct connection *connection)
{
    connection->handlers->closed(connection);
    connection_free(connection);
}

static size_t unsent(const struct connection *connection)
{
    return evbuffer_get_length(bufferevent_get_output(connection->stream));
}

/* Returns whether there may be another message to take. */
static bool take_message(struct connection *connection, struct evbuffer *input)
{
    uint8_t header[WIRE_HEADER_SIZE];
    struct wire_message message;

    if (evbuffer_copyout(input, header, sizeof header) != sizeof header)
        return false;

    size_t size = wire_frame_size(header);
    if (size <= WIRE_REQUEST_MAX && evbuffer_get_length(input) < size)
        return false;
    if (size > WIRE_REQUEST_MAX ||
        wire_decode(evbuffer_pullup(input, (ev_ssize_t)size), size, &message) < 0) {
        connection_reject(connection, "the broker cannot read this client's message");
        return false;
    }
    connection->handlers->received(connection, &message);
    evbuffer_drain(input, size);
    return !connection->closing;
}

static void on_readable(struct bufferevent *stream, void *data)
{
    struct connection *connection = data;

    while (take_message(connection, bufferevent_get_input(stream))) {
        if (unsent(connection) > BACKLOG_MAX &&
            evbuffer_get_length(bufferevent_get_input(stream))) {
            end(connection);
            return;
        }
    }
}

static void on_written(struct bufferevent *stream, void *data)
{
    struct connection *connection = data;

    (void)stream;
    if (connection->closing)
        end(connection);
}

/* After a failed write, reading goes on: the client's last words may still be on their way. */
static void on_event(struct bufferevent *stream, short what, void *data)
{
    struct connection *connection = data;

    (void)stream;
    if ((what & BEV_EVENT_READING) || connection->closing)
        end(connection);
}

struct connection *connection_new(struct event_base *base, int fd, bool local,
                                  const struct connection_handlers *handlers)
{
    struct connection *connection = g_new0(struct connection, 1);
    struct ucred peer = {.uid = CONNECTION_NO_UID};
    socklen_t length = sizeof peer;

    if (local)
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length);
    connection->pid = peer.pid;
    connection->uid = peer.uid;
    connection->link.data = connection;
    connection->handlers = handlers;
    connection->stream = bufferevent_socket_new(base, fd, BEV_OPT_CLOSE_ON_FREE);
    if (!connection->stream)
        g_error("out of memory");
    bufferevent_setcb(connection->stream, on_readable, on_written, on_event, connection);
    bufferevent_enable(connection->stream, EV_READ);
    return connection;
}

void connection_free(struct connection *connection)
{
    bufferevent_free(connection->stream);
    g_free(connection);
}

void connection_send(struct connection *connection, const struct wire_message *message)
{
    size_t size = wire_encode(message, NULL, 0);
    uint8_t *frame = g_malloc(size);

    wire_encode(message, frame, size);
    bufferevent_write(connection->stream, frame, size);
    g_free(frame);
}

bool connection_is_behind(const struct connection *connection)
{
    return unsent(connection) > 0;
}

void connection_reject(struct connection *connection, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    connection_send(connection, &(struct wire_message){.type = WIRE_ERROR, .text = text});
    connection->closing = true;
    bufferevent_disable(connection->stream, EV_READ);
    bufferevent_enable(connection->stream, EV_WRITE);
}

void connection_linger(struct connection *connection)
{
    struct evbuffer *output = bufferevent_get_output(connection->stream);
    int fd = bufferevent_getfd(connection->stream);

    send(fd, evbuffer_pullup(output, -1), evbuffer_get_length(output), MSG_NOSIGNAL);
    fcntl(fd, F_DUPFD_CLOEXEC, 0);
}
