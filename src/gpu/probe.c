#include "gpu/probe.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/paths.h"

int probe_start(struct probe *probe, struct problem *problem)
{
    struct path program = paths_installed("aga-probe");
    char *arguments[] = {program.text, NULL};
    posix_spawn_file_actions_t actions;
    int ends[2];

    *probe = (struct probe){0};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return problem_set(problem, "cannot make a socket: %s", strerror(errno));
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    /* It outlives `start`, whose caller may be waiting for these to close. */
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    int error = posix_spawn(&probe->pid, program.text, &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (error) {
        close(ends[0]);
        probe->pid = 0;
        return problem_set(problem, "cannot run %s: %s; install AGA again", program.text,
                           strerror(error));
    }
    probe->fd = ends[0];
    return 0;
}

void probe_stop(struct probe *probe)
{
    if (!probe->pid)
        return;
    kill(probe->pid, SIGKILL);
    close(probe->fd);
    probe->pid = 0;
}

int probe_ask(struct probe *probe, gpu_set with_processes)
{
    return send(probe->fd, &with_processes, sizeof with_processes, MSG_NOSIGNAL | MSG_DONTWAIT) < 0
               ? -1
               : 0;
}

int probe_read(struct probe *probe, struct survey *survey)
{
    ssize_t size = recv(probe->fd, survey, sizeof *survey, MSG_DONTWAIT);

    return size > 0 && (size_t)size == survey_size(survey) ? 0 : -1;
}

int probe_survey(struct probe *probe, gpu_set with_processes, struct survey *survey,
                 struct problem *problem)
{
    struct pollfd answer = {.fd = probe->fd, .events = POLLIN};
    int ready = -1;

    if (probe_ask(probe, with_processes) == 0) {
        do
            ready = poll(&answer, 1, PROBE_START_MS);
        while (ready < 0 && errno == EINTR);
    }
    if (ready == 0)
        return problem_set(problem,
                           "NVML did not answer within %d s; see whether nvidia-smi hangs too",
                           PROBE_START_MS / 1000);
    if (ready < 0 || probe_read(probe, survey) < 0)
        return problem_set(problem, "NVML crashed; see whether nvidia-smi works");
    return 0;
}
