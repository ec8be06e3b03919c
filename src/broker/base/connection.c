/* A reply is written at once, and a whole request is decoded where it was read. So the usual
 * exchange is two system calls, and buffers exist only for what a slow client has left over. */
#include "broker/base/connection.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "broker/base/timer.h"
#include "common/clock.h"

#define BACKLOG_MAX (1U << 20)       /* bytes unread by a client that keeps asking */
#define USER_BACKLOG_MAX (32U << 20) /* and by all the clients of its user */
#define LAST_WORDS_SECONDS 5
#define USUAL_FRAME 512
#define USUAL_READ 1024 /* a flood of small messages holds up others for as long as these take */

static void end(struct connection *connection)
{
    connection->handlers->closed(connection);
    connection_free(connection);
}

static size_t unsent(const struct connection *connection)
{
    return connection->output ? evbuffer_get_length(connection->output) : 0;
}

static bool is_overfull(const struct connection *connection)
{
    size_t own = unsent(connection);

    return own > BACKLOG_MAX || (own && *connection->unread_by_user > USER_BACKLOG_MAX);
}

static void count_unsent(struct evbuffer *output, const struct evbuffer_cb_info *change, void *data)
{
    const struct connection *connection = data;

    (void)output;
    *connection->unread_by_user += change->n_added - change->n_deleted;
}

static void on_readable(evutil_socket_t fd, short what, void *data);

/* While reading is delayed, the read event serves as the timer. */
static void set_delay(struct connection *connection, int64_t ms)
{
    struct event *event = connection->readable;

    connection->delayed = ms;
    event_del(event);
    event_assign(event, event_get_base(event), ms ? -1 : connection->fd,
                 ms ? 0 : EV_READ | EV_PERSIST, on_readable, connection);
    event_add(event, ms ? &(struct timeval){ms / 1000, ms % 1000 * 1000} : NULL);
}

/* Returns how many of the bytes were whole messages. */
static size_t take_messages(struct connection *connection, const uint8_t *bytes, size_t count)
{
    size_t taken = 0;

    while (!connection->closing && count - taken >= WIRE_HEADER_SIZE) {
        size_t size = wire_frame_size(bytes + taken);
        struct wire_message message;

        if (size <= WIRE_REQUEST_MAX && count - taken < size)
            break;
        if (size > WIRE_REQUEST_MAX)
            connection_reject(
                connection, "the broker cannot read this client's message, which has over %u bytes",
                WIRE_REQUEST_MAX);
        else if (wire_decode(bytes + taken, size, &message) < 0)
            connection_reject(connection, "the broker cannot read this client's message");
        else
            connection->handlers->received(connection, &message);
        taken += size;
        if (is_overfull(connection))
            break;
    }
    return connection->closing ? count : taken;
}

static void take_input(struct connection *connection)
{
    static uint8_t bytes[2 * WIRE_REQUEST_MAX];
    size_t kept = connection->input_size;
    size_t missing = kept >= WIRE_HEADER_SIZE ? wire_frame_size(connection->input) - kept : 0;
    ssize_t count = recv(connection->fd, bytes + kept, MAX(missing, USUAL_READ), 0);

    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (count <= 0 || is_overfull(connection)) {
        end(connection);
        return;
    }
    if (kept)
        memcpy(bytes, connection->input, kept);

    size_t taken = take_messages(connection, bytes, kept + (size_t)count);
    g_free(connection->input);
    connection->input_size = kept + (size_t)count - taken;
    connection->input = g_memdup2(bytes + taken, connection->input_size);
    if (!connection->closing && connection->input_size && is_overfull(connection))
        end(connection);
}

static void on_readable(TIMER_UNUSED, void *data)
{
    struct connection *connection = data;
    int64_t delay = connection->handlers->delay(connection);

    if (delay || connection->delayed)
        set_delay(connection, delay);
    if (!delay)
        take_input(connection);
}

/* A rejected client gets only a few seconds to read the reason. */
static void await_room(struct connection *connection)
{
    event_add(connection->writable,
              connection->closing ? &(struct timeval){.tv_sec = LAST_WORDS_SECONDS} : NULL);
}

/* Reading goes on after a failed write, since the client's last messages may still arrive. */
static void on_writable(evutil_socket_t fd, short what, void *data)
{
    struct connection *connection = data;

    if ((what & EV_TIMEOUT) || (unsent(connection) && evbuffer_write(connection->output, fd) < 0 &&
                                errno != EAGAIN && errno != EINTR))
        evbuffer_drain(connection->output, unsent(connection));
    if (unsent(connection))
        await_room(connection);
    else if (connection->closing)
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
    connection->fd = fd;
    connection->pid = peer.pid;
    connection->uid = peer.uid;
    connection->link.data = connection;
    connection->handlers = handlers;
    connection->readable = event_new(base, fd, EV_READ | EV_PERSIST, on_readable, connection);
    connection->writable = event_new(base, fd, EV_WRITE, on_writable, connection);
    if (!connection->readable || !connection->writable)
        g_error("out of memory");
    event_add(connection->readable, NULL);
    /* The client's hello has usually arrived already. */
    event_active(connection->readable, EV_READ, 0);
    return connection;
}

void connection_free(struct connection *connection)
{
    event_free(connection->readable);
    event_free(connection->writable);
    *connection->unread_by_user -= unsent(connection);
    if (connection->output)
        evbuffer_free(connection->output);
    close(connection->fd);
    g_free(connection->input);
    g_free(connection);
}

void connection_send(struct connection *connection, const struct wire_message *message)
{
    uint8_t usual[USUAL_FRAME];
    size_t size = wire_encode(message, usual, sizeof usual);
    g_autofree uint8_t *large = size > sizeof usual ? g_malloc(size) : NULL;
    uint8_t *frame = size > sizeof usual ? large : usual;

    if (large)
        wire_encode(message, large, size);

    ssize_t sent = unsent(connection) ? 0 : send(connection->fd, frame, size, MSG_NOSIGNAL);
    size_t gone = sent > 0 ? (size_t)sent : 0;
    if (gone == size)
        return;
    if (!connection->output) {
        connection->output = evbuffer_new();
        if (!connection->output || !evbuffer_add_cb(connection->output, count_unsent, connection))
            g_error("out of memory");
    }
    if (evbuffer_add(connection->output, frame + gone, size - gone) < 0)
        g_error("out of memory");
    await_room(connection);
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
    event_del(connection->readable);
    await_room(connection);
}

void connection_linger(struct connection *connection)
{
    struct pollfd writable = {.fd = connection->fd, .events = POLLOUT};
    int64_t deadline = clock_deadline(INT64_C(1000) * LAST_WORDS_SECONDS);

    while (unsent(connection) && poll(&writable, 1, clock_left(deadline)) > 0 &&
           evbuffer_write(connection->output, connection->fd) > 0)
        continue;
    fcntl(connection->fd, F_DUPFD_CLOEXEC, 0);
}
