#include "run/leftovers.h"

#include <dirent.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/process_tree.h"

#define QUIET_MS 1500 /* with no CPU time used, after which a leftover is not starting up */
#define START_UP_MS 60000
#define LOOK_AGAIN_MS 25
#define SEARCH_AGAIN_MS 250

struct search {
    struct process_id gpu_user; /* pid 0 if there is none */
    uint64_t activity;          /* changes when any of them computes, begins or ends */
};

/* Returns whether any children are left. */
static bool reap(void)
{
    pid_t reaped;

    while ((reaped = waitpid(-1, NULL, WNOHANG | __WNOTHREAD)) > 0)
        continue;
    return reaped == 0;
}

/* No child can go before it is reaped, so none is missed, unless /proc hides it. */
static bool children_stand_apart(void)
{
    DIR *all = opendir("/proc");
    pid_t self = getpid();
    bool apart = false;

    if (!all)
        return false;
    for (const struct dirent *entry; (entry = readdir(all));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        struct process process;

        if (pid <= 0 || process_read(pid, &process) < 0 || process.parent != self)
            continue;
        apart = process_tree_is_separate(&process);
        if (!apart)
            break;
    }
    closedir(all);
    return apart;
}

bool leftovers_exist(void)
{
    return reap() && !children_stand_apart();
}

static struct search search_descendants(void)
{
    struct search search = {0};
    DIR *all = opendir("/proc");
    pid_t self = getpid();

    if (!all)
        return search;
    for (const struct dirent *entry; !search.gpu_user.pid && (entry = readdir(all));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        struct process process;

        if (pid <= 0 || process_read(pid, &process) < 0 || !process_tree_is_in_job(process, self))
            continue;
        search.activity += process.cpu_ticks + (uint64_t)pid;
        if (process_has_loaded_driver(pid))
            search.gpu_user = process.id;
    }
    closedir(all);
    return search;
}

/* Returns whether any children are left. */
static bool doze(long ms)
{
    sigset_t children;

    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigtimedwait(&children, NULL, &(struct timespec){.tv_nsec = ms * 1000000});
    return reap();
}

void leftovers_await(void (*meanwhile)(void *context), void *context)
{
    int64_t began = clock_ms();
    int64_t last_active = began;
    uint64_t activity = 0;

    while (leftovers_exist()) {
        struct search search = search_descendants();

        if (search.gpu_user.pid) {
            /* It may be a grandchild, whose end sends no signal here. */
            while (process_is_running(search.gpu_user) && doze(LOOK_AGAIN_MS))
                meanwhile(context);
            /* A script that ran it may be about to run the next. */
            began = last_active = clock_ms();
            continue;
        }
        if (search.activity != activity)
            last_active = clock_ms();
        activity = search.activity;
        if (clock_ms() - last_active >= QUIET_MS || clock_ms() - began >= START_UP_MS)
            return;
        meanwhile(context);
        doze(SEARCH_AGAIN_MS);
    }
}

void leftovers_outlast(void)
{
    while (leftovers_exist())
        doze(SEARCH_AGAIN_MS);
}
