#include "run/mps_supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/descriptors.h"
#include "common/paths.h"
#include "common/text.h"
#include "run/strays.h"
#include "wire/names.h"

#define GUEST_MAX 256 /* far more than a server has room for clients */
#define ROUND_MS 250

struct guest {
    int fd; /* -1 once it has closed */
    struct supervisor_note note;
    bool told_of_stray;
};

struct supervisor {
    struct mps_daemon daemon;
    pid_t group;            /* the daemon's, which its server shares */
    struct problem trouble; /* why there is no daemon; otherwise empty */
    struct strays strays;
    struct guest guests[GUEST_MAX];
    size_t count;
    int parting; /* the last to leave, who is kept waiting if that ends the instance; or -1 */
};

bool supervisor_is_own_user(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof peer;

    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

static void tell(const struct supervisor *supervisor, int fd, const char *trouble)
{
    struct supervisor_news news = {.folder = supervisor->daemon.folder};

    problem_format(&news.trouble, "%s", trouble);
    if (fd >= 0)
        send(fd, &news, sizeof news, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static void admit(struct supervisor *supervisor, int listener)
{
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

    if (fd < 0)
        return;
    if (supervisor_is_own_user(fd)) {
        bool full = supervisor->count == GUEST_MAX;

        tell(supervisor, fd, full ? "too many jobs use MPS on this GPU" : supervisor->trouble.text);
        if (!full) {
            supervisor->guests[supervisor->count++] = (struct guest){.fd = fd};
            return;
        }
    }
    close(fd);
}

static void set_parting(struct supervisor *supervisor, int fd)
{
    if (supervisor->parting >= 0)
        close(supervisor->parting);
    supervisor->parting = fd;
}

static void hear(struct supervisor *supervisor, struct guest *guest)
{
    struct supervisor_note note;

    if (recv(guest->fd, &note, sizeof note, MSG_DONTWAIT) == sizeof note) {
        guest->note = note;
    } else {
        set_parting(supervisor, guest->fd);
        guest->fd = -1;
    }
}

static void see_guests_off(struct supervisor *supervisor)
{
    for (size_t i = supervisor->count; i-- > 0;) {
        const struct guest *guest = &supervisor->guests[i];

        if (guest->fd < 0 && !process_is_running(guest->note.program))
            supervisor->guests[i] = supervisor->guests[--supervisor->count];
    }
}

static void reap(struct supervisor *supervisor)
{
    for (pid_t child; (child = waitpid(-1, NULL, WNOHANG)) > 0;) {
        if (child != supervisor->daemon.pid)
            continue;
        supervisor->daemon.pid = 0;
        problem_format(&supervisor->trouble,
                       "the MPS daemon has died, so programs that start CUDA from now on go "
                       "without it; see its logs in %s",
                       supervisor->daemon.folder.path);
        for (size_t i = 0; i < supervisor->count; i++)
            tell(supervisor, supervisor->guests[i].fd, supervisor->trouble.text);
    }
}

static struct guest *guest_above(struct supervisor *supervisor, pid_t pid)
{
    struct process process;

    for (bool known = process_read(pid, &process) == 0; known; known = process_ascend(&process)) {
        for (size_t i = 0; i < supervisor->count; i++) {
            const struct supervisor_note *note = &supervisor->guests[i].note;

            if (process_is_same(note->keeper, process.id) ||
                process_is_same(note->program, process.id))
                return &supervisor->guests[i];
        }
    }
    return NULL;
}

static void report_stray(pid_t pid, void *context)
{
    struct supervisor *supervisor = context;
    struct guest *guest = guest_above(supervisor, pid);
    struct problem trouble;

    if (!guest || guest->told_of_stray)
        return;
    guest->told_of_stray = true;
    problem_format(&trouble,
                   "process %d uses the GPU without MPS; see that it keeps " VAR_MPS_PIPES
                   " and can reach %s",
                   pid, supervisor->daemon.folder.path);
    tell(supervisor, guest->fd, trouble.text);
}

/* A client with no guest above it is an orphan, whose keeper was killed. */
static bool is_needed(const struct supervisor *supervisor)
{
    struct mps_clients clients;
    struct problem ignored;

    return supervisor->count ||
           (supervisor->daemon.pid && mps_list_clients(&clients, &ignored) == 0 && clients.count);
}

static void attend(struct supervisor *supervisor, int listener, int children)
{
    struct pollfd ready[GUEST_MAX + 2] = {{listener, POLLIN, 0}, {children, POLLIN, 0}};
    struct signalfd_siginfo child;

    for (size_t i = 0; i < supervisor->count; i++)
        ready[i + 2] = (struct pollfd){supervisor->guests[i].fd, POLLIN, 0};
    poll(ready, supervisor->count + 2, ROUND_MS);
    for (size_t i = 0; i < supervisor->count; i++) {
        if (ready[i + 2].revents)
            hear(supervisor, &supervisor->guests[i]);
    }
    while (read(children, &child, sizeof child) > 0)
        continue;
    reap(supervisor);
    see_guests_off(supervisor);
    if (ready[0].revents)
        admit(supervisor, listener);
}

/* Returns a descriptor that is readable when a child has ended. */
static int leave_the_job(int listener)
{
    sigset_t children;

    setsid();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    descriptors_close_except(&listener, 1);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        open("/dev/null", O_RDWR);
    if (chdir("/") < 0)
        _exit(EXIT_FAILURE);
    unsetenv("LD_PRELOAD");
    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_SETMASK, &children, NULL);
    return signalfd(-1, &children, SFD_NONBLOCK | SFD_CLOEXEC);
}

/* So that a broker that has restarted waits for the server, as well as for the jobs. */
static void fd(const char *gpus, unsigned port)
{
    char uuid[GPU_UUID_SIZE];

    while (text_next_item(&gpus, uuid, sizeof uuid))
        names_bind_broker_holder(uuid, port);
}

static void close_down(struct supervisor *supervisor)
{
    strays_close(&supervisor->strays);
    mps_stop(&supervisor->daemon);
    /* A server that has outlived its daemon is a child here. */
    if (supervisor->group && waitpid(-supervisor->group, NULL, WNOHANG) == 0)
        kill(-supervisor->group, SIGKILL);
    while (supervisor->group && waitpid(-supervisor->group, NULL, 0) > 0)
        continue;
    if (!*supervisor->trouble.text)
        paths_remove_tree(supervisor->daemon.folder.path);
}

void mps_supervisor_run(int listener, const char *gpus, unsigned port)
{
    static struct supervisor supervisor;
    int children = leave_the_job(listener);

    supervisor.parting = -1;
    fd(gpus, port);
    if (mps_start(&supervisor.daemon, gpus, &supervisor.trouble) == 0)
        strays_open(&supervisor.strays, gpus);
    supervisor.group = supervisor.daemon.pid;
    do {
        set_parting(&supervisor, -1);
        attend(&supervisor, listener, children);
        if (supervisor.count && supervisor.daemon.pid)
            strays_look(&supervisor.strays, report_stray, &supervisor);
    } while (is_needed(&supervisor));
    close_down(&supervisor);
    _exit(EXIT_SUCCESS);
}
