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
#define HOLDER_PREFIX "aga/use/"
#define LIVENESS_PREFIX "aga/member/"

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

int names_bind_broker_holder(const char *uuid, unsigned port)
{
    return names_bind_holder(uuid, port, 0);
}

int names_bind_holder(const char *uuid, unsigned port, uint64_t member)
{
    return names_bind(name_of(HOLDER_PREFIX "%s/%u/%" PRIu64 "/%d.%" PRIx64, uuid, port, member,
                              gettid(), clock_ns()));
}

int names_bind_liveness(unsigned port, uint64_t job, uint64_t member)
{
    return names_bind(name_of(LIVENESS_PREFIX "%u/%" PRIu64 "/%" PRIu64, port, job, member));
}

bool names_member_is_alive(unsigned port, uint64_t job, uint64_t member)
{
    int fd = names_bind_liveness(port, job, member);

    if (fd >= 0)
        close(fd);
    return fd < 0;
}

static bool skip(char **rest, const char *prefix)
{
    if (!text_starts_with(*rest, prefix))
        return false;
    *rest += strlen(prefix);
    return true;
}

static uint64_t next_number(char **rest)
{
    const char *part = strsep(rest, "/");

    return part ? strtoull(part, NULL, 10) : 0;
}

static bool recognise(char *name, struct socket_entry *entry)
{
    char *rest = name;

    if (skip(&rest, BROKER_PREFIX))
        *entry = (struct socket_entry){.kind = SOCKET_BROKER};
    else if (skip(&rest, HOLDER_PREFIX))
        *entry = (struct socket_entry){.kind = SOCKET_HOLDER, .uuid = strsep(&rest, "/")};
    else if (skip(&rest, LIVENESS_PREFIX))
        *entry = (struct socket_entry){.kind = SOCKET_LIVENESS};
    else
        return false;
    if (!rest)
        return false;
    entry->port = (unsigned)next_number(&rest);
    if (entry->kind == SOCKET_LIVENESS)
        entry->job = next_number(&rest);
    entry->member = next_number(&rest);
    return true;
}

void names_survey(void (*found)(const struct socket_entry *entry, void *context), void *context)
{
    FILE *sockets = fopen("/proc/net/unix", "re");
    struct socket_entry entry;
    char line[512];

    if (!sockets)
        return;
    while (fgets(line, sizeof line, sockets)) {
        char *name = strstr(line, " @");

        if (name && recognise(name + 2, &entry))
            found(&entry, context);
    }
    fclose(sockets);
}

struct scan {
    void (*found)(const char *uuid, unsigned port, void *context);
    void *context;
};

static void pass_on(const struct socket_entry *entry, void *data)
{
    const struct scan *scan = data;

    if (entry->kind != SOCKET_LIVENESS)
        scan->found(entry->uuid, entry->port, scan->context);
}

void names_scan(void (*found)(const char *uuid, unsigned port, void *context), void *context)
{
    names_survey(pass_on, &(struct scan){found, context});
}
