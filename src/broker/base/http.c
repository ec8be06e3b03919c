#include "broker/base/http.h"

#include <errno.h>
#include <event2/bufferevent.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <glib.h>
#include <netdb.h>
#include <string.h>

#include "broker/base/timer.h"
#include "common/options.h"

#define LOOPBACK "127.0.0.1"
#define BACKLOG 128
#define VISITORS_MAX 16
#define REQUEST_MAX 8192 /* bytes */
#define PATIENCE_SECONDS 10

struct http {
    struct evhttp *http;
    http_writer *write;
    void *context;
    struct bufferevent *visitors[VISITORS_MAX]; /* the latest connections, as a ring */
    unsigned oldest;
};

static void on_request(struct evhttp_request *request, void *context)
{
    const struct http *http = context;
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);

    evhttp_add_header(headers, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    evhttp_add_header(headers, "Connection", "close");
    if (evhttp_request_get_command(request) == EVHTTP_REQ_GET)
        http->write(evhttp_request_get_output_buffer(request), http->context);
    evhttp_send_reply(request, HTTP_OK, "OK", NULL);
}

/* If evhttp still has the connection, it sees the end of the stream and closes it too. */
static void dismiss(struct bufferevent *visitor)
{
    if (!visitor)
        return;
    shutdown(bufferevent_getfd(visitor), SHUT_RDWR);
    bufferevent_decref(visitor);
}

/* evhttp has no limit on connections, and a client can defeat its timeout with an occasional byte.
 * So each new connection ends the oldest. Our reference keeps that descriptor from being reused. */
static struct bufferevent *on_visitor(struct event_base *base, void *context)
{
    struct http *http = context;
    struct bufferevent *visitor = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);

    if (!visitor)
        g_error("out of memory");
    bufferevent_setwatermark(visitor, EV_READ, 0, (size_t)2 * REQUEST_MAX);
    bufferevent_incref(visitor);
    dismiss(http->visitors[http->oldest]);
    http->visitors[http->oldest] = visitor;
    http->oldest = (http->oldest + 1) % VISITORS_MAX;
    return visitor;
}

/* Without the brackets of an IPv6 address. The caller frees it. */
static char *host_of(const char *address, const char *colon)
{
    size_t length = colon ? (size_t)(colon - address) : 0;

    if (!colon || g_str_has_prefix(address, "localhost:"))
        return g_strdup(LOOPBACK);
    if (length > 2 && address[0] == '[' && colon[-1] == ']')
        return g_strndup(address + 1, length - 2);
    return g_strndup(address, length);
}

static int parse_address(const char *address, struct addrinfo **found, struct problem *problem)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICHOST};
    const char *colon = strrchr(address, ':');
    g_autofree char *host = host_of(address, colon);
    char service[8];
    unsigned port;

    if (option_port(colon ? colon + 1 : address, &port, problem) < 0)
        return problem_set(problem, "%s; write [HOST:]PORT", problem->text);
    snprintf(service, sizeof service, "%u", port);
    if (getaddrinfo(host, service, &hints, found) != 0)
        return problem_set(problem,
                           "'%s' is not an IP address; write %u for this machine alone, "
                           "or 0.0.0.0:%u for every network",
                           host, port, port);
    return 0;
}

int http_parse_address(const char *text, void *field, struct problem *problem)
{
    struct addrinfo *found;

    if (parse_address(text, &found, problem) < 0)
        return -1;
    freeaddrinfo(found);
    return option_text(text, field, problem);
}

static struct evconnlistener *listen_at(struct event_base *base, const char *address,
                                        struct problem *problem)
{
    unsigned options = LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE;
    struct evconnlistener *listener;
    struct addrinfo *found;

    if (parse_address(address, &found, problem) < 0) {
        errno = EINVAL;
        return NULL;
    }
    listener = evconnlistener_new_bind(base, NULL, NULL, options, BACKLOG, found->ai_addr,
                                       (int)found->ai_addrlen);
    if (!listener)
        problem_format(problem, "cannot serve metrics on %s: %s; choose another --metrics", address,
                       strerror(errno));
    freeaddrinfo(found);
    return listener;
}

static void on_pause_over(TIMER_UNUSED, void *listener)
{
    evconnlistener_enable(listener);
}

/* Without a pause, a listener that is out of descriptors would spin. */
static void on_accept_failed(struct evconnlistener *listener, void *http)
{
    (void)http;
    evconnlistener_disable(listener);
    event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, on_pause_over, listener,
                    &(struct timeval){.tv_sec = 1});
}

static void configure(struct http *http)
{
    evhttp_set_allowed_methods(http->http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_timeout(http->http, PATIENCE_SECONDS);
    evhttp_set_max_headers_size(http->http, REQUEST_MAX);
    evhttp_set_max_body_size(http->http, 0);
    evhttp_set_bevcb(http->http, on_visitor, http);
    evhttp_set_cb(http->http, "/metrics", on_request, http);
}

struct http *http_open(struct event_base *base, const char *address, http_writer *write,
                       void *context, struct problem *problem)
{
    struct evconnlistener *listener = listen_at(base, address, problem);

    if (!listener)
        return NULL;

    struct http *http = g_new(struct http, 1);
    *http = (struct http){.http = evhttp_new(base), .write = write, .context = context};
    if (!http->http || !evhttp_bind_listener(http->http, listener))
        g_error("out of memory");
    evconnlistener_set_error_cb(listener, on_accept_failed);
    configure(http);
    return http;
}

void http_close(struct http *http)
{
    evhttp_free(http->http);
    for (size_t i = 0; i < VISITORS_MAX; i++)
        dismiss(http->visitors[i]);
    g_free(http);
}
