#include "common/helper.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/paths.h"

static int spawn(pid_t *pid, char *program, int input)
{
    char *arguments[] = {program, NULL};
    posix_spawn_file_actions_t actions;

    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    /* The helper may outlive the command, whose caller may be waiting for these to close. */
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);

    int error = posix_spawn(pid, program, &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

int helper_start(struct helper *helper, const char *name, struct problem *problem)
{
    struct path program = paths_installed(name);
    int ends[2];
    pid_t pid;

    helper->pid = 0;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return problem_set(problem, "cannot make a socket: %s", strerror(errno));

    int error = spawn(&pid, program.text, ends[1]);
    close(ends[1]);
    if (error) {
        close(ends[0]);
        return problem_set(problem, "cannot run %s: %s; install AGA again", program.text,
                           strerror(error));
    }
    *helper = (struct helper){pid, ends[0]};
    return 0;
}

void helper_stop(struct helper *helper)
{
    if (!helper->pid)
        return;
    kill(helper->pid, SIGKILL);
    close(helper->fd);
    helper->pid = 0;
}

void helper_send(const struct helper *helper, const void *packet, size_t size)
{
    send(helper->fd, packet, size, MSG_NOSIGNAL | MSG_DONTWAIT);
}

ssize_t helper_receive(const struct helper *helper, void *packet, size_t size, int timeout_ms)
{
    struct pollfd answer = {.fd = helper->fd, .events = POLLIN};
    int64_t deadline = clock_ms() + timeout_ms;
    int ready;

    do
        ready = poll(&answer, 1, clock_left(deadline));
    while (ready < 0 && errno == EINTR);
    if (ready <= 0)
        return -1;

    ssize_t received = recv(helper->fd, packet, size, MSG_DONTWAIT);
    return received > 0 ? received : 0;
}
