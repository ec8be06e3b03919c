#include "wire/names.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/descriptors.h"
#include "common/text.h"

#define BROKER_PREFIX "aga/broker/"
#define LOCK_PREFIX "aga/gpu/"
#define MARK_PREFIX "aga/use/"

__attribute__((format(printf, 1, 2))) static struct socket_name name_of(const char *format, ...)
{
    struct socket_name name = {.address.sun_family = AF_UNIX};
    char *text = name.address.sun_path + 1; /* the leading zero makes it abstract */
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof name.address.sun_path - 1, format, arguments);
    va_end(arguments);
    name.length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(text));
    return name;
}

struct socket_name names_broker(unsigned port)
{
    return name_of(BROKER_PREFIX "%u", port);
}

int names_bind(struct socket_name name)
{
    int fd = descriptors_lift(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));

    if (fd >= 0 && bind(fd, (struct sockaddr *)&name.address, name.length) < 0) {
        int cause = errno;

        close(fd);
        errno = cause;
        return -1;
    }
    return fd;
}

int names_lock_gpu(const char *uuid)
{
    return names_bind(name_of(LOCK_PREFIX "%s", uuid));
}

int names_mark_gpu(const char *uuid, unsigned port)
{
    return names_bind(name_of(MARK_PREFIX "%s/%u/%d.%" PRIx64, uuid, port, gettid(), clock_ns()));
}

static void report(char *name, void (*found)(const char *, unsigned, void *), void *context)
{
    const char *uuid = NULL;
    char *port = NULL;

    if (text_starts_with(name, BROKER_PREFIX)) {
        port = name + strlen(BROKER_PREFIX);
    } else if (text_starts_with(name, MARK_PREFIX)) {
        port = name + strlen(MARK_PREFIX);
        uuid = strsep(&port, "/");
    }
    if (port)
        found(uuid, (unsigned)strtoul(port, NULL, 10), context);
}

void names_scan(void (*found)(const char *uuid, unsigned port, void *context), void *context)
{
    FILE *sockets = fopen("/proc/net/unix", "re");
    char line[512];

    if (!sockets)
        return;
    while (fgets(line, sizeof line, sockets)) {
        char *name = strstr(line, " @");

        if (name)
            report(name + 2, found, context);
    }
    fclose(sockets);
}
