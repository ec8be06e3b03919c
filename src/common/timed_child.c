#include "common/timed_child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/descriptors.h"

#define GIVE_UP_SECONDS 60 /* so that a dead server does not collect children for ever */

void timed_child_become(int keep)
{
    sigset_t alarm_only;

    descriptors_close_except(&keep, 1);
    signal(SIGALRM, SIG_IGN); /* discards one that is pending */
    sigemptyset(&alarm_only);
    sigaddset(&alarm_only, SIGALRM);
    sigprocmask(SIG_UNBLOCK, &alarm_only, NULL);
    signal(SIGALRM, SIG_DFL);
    alarm(GIVE_UP_SECONDS);
}

int timed_child_run(void (*work)(void *state), void *state, size_t size, int timeout_ms)
{
    int64_t deadline = clock_deadline(timeout_ms);
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;

    pid_t child = fork();
    if (child == 0) {
        timed_child_become(ends[1]);
        work(state);
        _exit(write(ends[1], state, size) < 0);
    }
    close(ends[1]);

    struct pollfd reply = {.fd = ends[0], .events = POLLIN};
    int ready;

    do
        ready = poll(&reply, 1, clock_left(deadline));
    while (ready < 0 && errno == EINTR);

    int result = ready > 0 && read(reply.fd, state, size) == (ssize_t)size ? 0 : -1;
    close(reply.fd);
    if (ready > 0 && child > 0)
        waitpid(child, NULL, 0);
    return result;
}
