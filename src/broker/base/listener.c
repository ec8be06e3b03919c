#include "broker/base/listener.h"

#include <errno.h>
#include <event2/listener.h>
#include <glib.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "broker/base/log.h"
#include "broker/base/timer.h"
#include "common/clock.h"
#include "wire/names.h"

#define BACKLOG 4096
#define ACCEPTS_AT_ONCE 32
#define DYING_MS 5000
#define LOOK_AGAIN_MS 10
#define PENDING "\nShdPnd:"

static void on_accept(struct evconnlistener *socket, evutil_socket_t fd, struct sockaddr *address,
                      int length, void *data)
{
    struct listener *listener = data;
    bool local = address->sa_family == AF_UNIX;
    int on = 1;

    (void)length;
    if (!local) {
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    }
    listener->accepted(fd, local, listener->context);
    /* libevent would accept for as long as clients come, and rejected ones are closed only
     * afterwards. */
    if (++listener->count % ACCEPTS_AT_ONCE == 0) {
        evconnlistener_disable(socket);
        evtimer_add(listener->pause, &(struct timeval){0});
    }
}

/* Out of descriptors, the socket stays readable, and the loop would spin. */
static void on_error(struct evconnlistener *socket, void *data)
{
    struct listener *listener = data;

    log_line(LOG_EVENT, "cannot accept a client: %s", strerror(errno));
    evconnlistener_disable(socket);
    evtimer_add(listener->pause, &(struct timeval){.tv_sec = 1});
}

static void on_pause_over(TIMER_UNUSED, void *data)
{
    struct listener *listener = data;

    evconnlistener_enable(listener->socket);
}

static int listen_at(struct listener *listener, struct event_base *base,
                     const struct sockaddr *address, socklen_t length)
{
    unsigned options = LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE;

    listener->socket =
        evconnlistener_new_bind(base, on_accept, listener, options, BACKLOG, address, (int)length);
    if (!listener->socket)
        return -1;
    evconnlistener_set_error_cb(listener->socket, on_error);
    listener->pause = evtimer_new(base, on_pause_over, listener);
    return 0;
}

static bool was_killed(pid_t pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/status", pid);
    g_autofree char *status = NULL;

    if (!g_file_get_contents(path, &status, NULL, NULL))
        return false;

    const char *pending = strstr(status, PENDING);
    return strstr(status, "\nState:\tZ") ||
           (pending && strtoull(pending + strlen(PENDING), NULL, 16) >> (SIGKILL - 1) & 1);
}

/* A broker that has been killed keeps its name until its last thread has ended. */
static bool may_come_free(struct socket_name name)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct ucred holder = {0};
    socklen_t size = sizeof holder;

    if (fd < 0)
        return false;

    bool refused =
        connect(fd, (struct sockaddr *)&name.address, name.length) < 0 && errno == ECONNREFUSED;
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &holder, &size);
    close(fd);
    return refused || was_killed(holder.pid);
}

static int listen_locally(struct listener *listener, struct event_base *base,
                          struct socket_name name)
{
    int64_t deadline = clock_deadline(DYING_MS);

    while (listen_at(listener, base, (struct sockaddr *)&name.address, name.length) < 0) {
        if (errno != EADDRINUSE)
            return -1;
        if (!clock_left(deadline) || !may_come_free(name)) {
            errno = EADDRINUSE;
            return -1;
        }
        clock_pause(LOOK_AGAIN_MS);
    }
    return 0;
}

int listener_open_local(struct listener *listener, struct event_base *base, unsigned port,
                        struct problem *problem)
{
    if (listen_locally(listener, base, names_broker(port)) == 0)
        return 0;
    if (errno == EADDRINUSE)
        return problem_set(problem,
                           "a broker is already running on port %u; use it, stop it with "
                           "'gpu_assigner --port %u stop', or choose another --port",
                           port, port);
    return problem_set(problem, "cannot listen for port %u: %s", port, strerror(errno));
}

int listener_open_tcp(struct listener *listener, struct event_base *base, const char *address,
                      unsigned port, struct problem *problem)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    char service[8];

    snprintf(service, sizeof service, "%u", port);
    int error = getaddrinfo(address, service, &hints, &found);
    if (error) {
        errno = EINVAL;
        return problem_set(problem, "cannot look up '%s': %s; choose another --address", address,
                           gai_strerror(error));
    }

    int result = listen_at(listener, base, found->ai_addr, found->ai_addrlen);
    if (result < 0)
        problem_format(problem, "cannot listen on %s:%u: %s; choose another %s", address, port,
                       strerror(errno), errno == EADDRNOTAVAIL ? "--address" : "--port");
    freeaddrinfo(found);
    return result;
}

void listener_close(struct listener *listener)
{
    if (!listener->socket)
        return;
    evconnlistener_free(listener->socket);
    event_free(listener->pause);
    listener->socket = NULL;
}
