#include "run/warden.h"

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
    struct warden_note note;
    bool told_of_stray;
};

struct warden {
    struct mps_daemon daemon;
    pid_t group;            /* the daemon's, which its server shares */
    struct problem trouble; /* why there is no daemon; otherwise empty */
    struct strays strays;
    struct guest guests[GUEST_MAX];
    size_t count;
    int parting; /* the last to leave, who is kept waiting if that ends the instance; or -1 */
};

bool warden_is_own_user(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof peer;

    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

static void tell(const struct warden *warden, int fd, const char *trouble)
{
    struct warden_news news = {.folder = warden->daemon.folder};

    problem_format(&news.trouble, "%s", trouble);
    if (fd >= 0)
        send(fd, &news, sizeof news, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static void admit(struct warden *warden, int listener)
{
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

    if (fd < 0)
        return;
    if (warden_is_own_user(fd)) {
        bool full = warden->count == GUEST_MAX;

        tell(warden, fd, full ? "too many jobs use MPS on this GPU" : warden->trouble.text);
        if (!full) {
            warden->guests[warden->count++] = (struct guest){.fd = fd};
            return;
        }
    }
    close(fd);
}

static void set_parting(struct warden *warden, int fd)
{
    if (warden->parting >= 0)
        close(warden->parting);
    warden->parting = fd;
}

static void hear(struct warden *warden, struct guest *guest)
{
    struct warden_note note;

    if (recv(guest->fd, &note, sizeof note, MSG_DONTWAIT) == sizeof note) {
        guest->note = note;
    } else {
        set_parting(warden, guest->fd);
        guest->fd = -1;
    }
}

static void see_guests_off(struct warden *warden)
{
    for (size_t i = warden->count; i-- > 0;) {
        const struct guest *guest = &warden->guests[i];

        if (guest->fd < 0 && !process_is_running(guest->note.program))
            warden->guests[i] = warden->guests[--warden->count];
    }
}

static void reap(struct warden *warden)
{
    for (pid_t child; (child = waitpid(-1, NULL, WNOHANG)) > 0;) {
        if (child != warden->daemon.pid)
            continue;
        warden->daemon.pid = 0;
        problem_format(&warden->trouble,
                       "the MPS daemon has died, so programs that start CUDA from now on go "
                       "without it; see its logs in %s",
                       warden->daemon.folder.path);
        for (size_t i = 0; i < warden->count; i++)
            tell(warden, warden->guests[i].fd, warden->trouble.text);
    }
}

static struct guest *guest_above(struct warden *warden, pid_t pid)
{
    struct process process;

    for (bool known = process_read(pid, &process) == 0; known; known = process_ascend(&process)) {
        for (size_t i = 0; i < warden->count; i++) {
            const struct warden_note *note = &warden->guests[i].note;

            if (process_is_same(note->keeper, process.id) ||
                process_is_same(note->program, process.id))
                return &warden->guests[i];
        }
    }
    return NULL;
}

static void report_stray(pid_t pid, void *context)
{
    struct warden *warden = context;
    struct guest *guest = guest_above(warden, pid);
    struct problem trouble;

    if (!guest || guest->told_of_stray)
        return;
    guest->told_of_stray = true;
    problem_format(&trouble,
                   "process %d uses the GPU without MPS; see that it keeps " VAR_MPS_PIPES
                   " and can reach %s",
                   pid, warden->daemon.folder.path);
    tell(warden, guest->fd, trouble.text);
}

/* A client with no guest above it is an orphan, whose keeper was killed. */
static bool is_needed(const struct warden *warden)
{
    struct mps_clients clients;
    struct problem ignored;

    return warden->count ||
           (warden->daemon.pid && mps_list_clients(&clients, &ignored) == 0 && clients.count);
}

static void attend(struct warden *warden, int listener, int children)
{
    struct pollfd ready[GUEST_MAX + 2] = {{listener, POLLIN, 0}, {children, POLLIN, 0}};
    struct signalfd_siginfo child;

    for (size_t i = 0; i < warden->count; i++)
        ready[i + 2] = (struct pollfd){warden->guests[i].fd, POLLIN, 0};
    poll(ready, warden->count + 2, ROUND_MS);
    for (size_t i = 0; i < warden->count; i++) {
        if (ready[i + 2].revents)
            hear(warden, &warden->guests[i]);
    }
    while (read(children, &child, sizeof child) > 0)
        continue;
    reap(warden);
    see_guests_off(warden);
    if (ready[0].revents)
        admit(warden, listener);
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

static void close_down(struct warden *warden)
{
    strays_close(&warden->strays);
    mps_stop(&warden->daemon);
    /* A server that has outlived its daemon is a child here. */
    if (warden->group && waitpid(-warden->group, NULL, WNOHANG) == 0)
        kill(-warden->group, SIGKILL);
    while (warden->group && waitpid(-warden->group, NULL, 0) > 0)
        continue;
    if (!*warden->trouble.text)
        paths_remove_tree(warden->daemon.folder.path);
}

void warden_run(int listener, const char *gpus, unsigned port)
{
    static struct warden warden;
    int children = leave_the_job(listener);

    warden.parting = -1;
    fd(gpus, port);
    if (mps_start(&warden.daemon, gpus, &warden.trouble) == 0)
        strays_open(&warden.strays, gpus);
    warden.group = warden.daemon.pid;
    do {
        set_parting(&warden, -1);
        attend(&warden, listener, children);
        if (warden.count && warden.daemon.pid)
            strays_look(&warden.strays, report_stray, &warden);
    } while (is_needed(&warden));
    close_down(&warden);
    _exit(EXIT_SUCCESS);
}
