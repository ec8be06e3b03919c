/* A container has a pid namespace of its own or, under `--pid host`, at least a cgroup that its
 * engine has named. Any other cgroup shows nothing, since systemd gives one to every login. */
#include "broker/gpus/containers.h"

#include <unistd.h>

#include "common/cgroup.h"

struct enclosure {
    unsigned depth;
    bool by_engine;
};

static struct enclosure enclosure_of(pid_t pid)
{
    return (struct enclosure){process_namespace_depth(pid), cgroup_is_of_container("", pid)};
}

static bool is_enclosed(pid_t pid, struct enclosure own)
{
    struct enclosure other = enclosure_of(pid);

    return other.depth > own.depth || (other.by_engine && !own.by_engine);
}

struct container container_of(struct process process)
{
    struct enclosure own = enclosure_of(getpid());
    struct container container = {0};

    while (is_enclosed(process.id.pid, own)) {
        container.root = process.id;
        if (!process_ascend(&process))
            return (struct container){0};
        container.starter = process.uid;
    }
    return container;
}
