#include "admin/start/pid_file.h"

#include <errno.h>
#include <glib.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sysexits.h>
#include <unistd.h>

#include "common/descriptors.h"
#include "common/process.h"
#include "common/quantity.h"
#include "common/text.h"
#include "common/timed_child.h"
#include "wire/names.h"

#define PATIENCE_MS 2000

struct access {
    const char *path;
    pid_t pid; /* 0 if there is no file, and -1 if it holds something else */
    int error;
};

static struct path locate(const char *path)
{
    return path ? paths_absolute(path) : paths_in_home("gpu-assigner.pid");
}

static void read_pid(void *state)
{
    struct access *access = state;
    struct problem ignored;
    struct stat info;
    char text[64] = "";
    uint64_t pid;

    access->pid = stat(access->path, &info) == 0 && !S_ISREG(info.st_mode) ? -1 : 0;

    FILE *file = access->pid ? NULL : fopen(access->path, "re");
    if (!file)
        return;

    size_t size = fread(text, 1, sizeof text - 1, file);
    fclose(file);
    /* An empty file is what a full disk leaves. */
    if (size)
        access->pid = quantity_parse_count(g_strstrip(text), 1, INT_MAX, &pid, &ignored) < 0
                          ? -1
                          : (pid_t)pid;
}

static void write_pid(void *state)
{
    struct access *access = state;
    FILE *file = paths_make_parents(access->path) < 0 ? NULL : fopen(access->path, "we");

    if (file)
        fprintf(file, "%d\n", access->pid);
    access->error = file && fclose(file) == 0 ? 0 : errno;
}

static void remove_own(void *state)
{
    struct access *access = state;
    pid_t own = access->pid;

    read_pid(access);
    if (access->pid == own)
        unlink(access->path);
}

static void match_broker(const char *uuid, unsigned port, void *context)
{
    struct pid_file *file = context;
    struct socket_name name = names_broker(port);
    int fd = uuid ? -1 : socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd < 0)
        return;
    if (connect(fd, (struct sockaddr *)&name.address, name.length) == 0 &&
        descriptors_peer(fd).pid == file->pid)
        file->port = port;
    close(fd);
}

/* Only a process that is known to be gpu_assigner is worth looking for among the brokers. */
static bool is_named_like_broker(pid_t pid)
{
    struct process process;

    return process_read(pid, &process) == 0 && strcmp(process.name, "gpu_assigner") == 0;
}

void pid_file_read(const char *path, struct pid_file *file)
{
    *file = (struct pid_file){.path = locate(path)};

    struct access access = {.path = file->path.text};
    if (timed_child_run(read_pid, &access, sizeof access, PATIENCE_MS) < 0 || !access.pid)
        return;
    file->pid = access.pid;
    if (file->pid > 0 && is_named_like_broker(file->pid))
        names_scan(match_broker, file);
    if (file->pid < 0)
        file->state = PID_FILE_GARBLED;
    else
        file->state = file->port ? PID_FILE_LIVE : PID_FILE_STALE;
}

int pid_file_garbled(const struct pid_file *file, struct problem *problem)
{
    return problem_set(problem,
                       "%s does not hold a pid; remove it, or name another with --pid-file-path",
                       file->path.text);
}

int pid_file_create(const char *path, struct problem *problem)
{
    struct pid_file file;

    pid_file_read(path, &file);
    /* Never overwrite it: the path may name some other file of the user's. */
    if (file.state == PID_FILE_GARBLED) {
        pid_file_garbled(&file, problem);
        return EX_DATAERR;
    }
    if (file.state == PID_FILE_LIVE && file.pid != getpid()) {
        problem_format(problem,
                       "%s belongs to the broker on port %u; name another with --pid-file-path",
                       file.path.text, file.port);
        return path ? EX_TEMPFAIL : EX_OK;
    }

    struct access access = {.path = file.path.text, .pid = getpid()};
    if (timed_child_run(write_pid, &access, sizeof access, PATIENCE_MS) < 0)
        access.error = ETIMEDOUT;
    if (access.error && path) {
        problem_format(problem, "cannot write %s: %s; name another with --pid-file-path",
                       file.path.text, strerror(access.error));
        return EX_CANTCREAT;
    }
    if (!access.error && file.state == PID_FILE_STALE)
        text_say("replaced the stale pid file %s, whose broker (pid %d) had ended", file.path.text,
                 file.pid);
    return EX_OK;
}

void pid_file_remove(const char *path)
{
    struct path located = locate(path);
    struct access access = {.path = located.text, .pid = getpid()};

    timed_child_run(remove_own, &access, sizeof access, PATIENCE_MS);
}
