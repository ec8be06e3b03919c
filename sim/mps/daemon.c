/* The control daemon: admits clients, and starts the server for the first of them. */
#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "driver/visibility.h"
#include "machine/clients.h"
#include "mps/mps.h"

enum {
    ROUND_MS = 10,
    MOST_CLIENTS = 48,
};

static volatile sig_atomic_t quitting;

static void on_signal(int number)
{
    (void)number;
    quitting = true;
}

static CUresult admit(struct instance *instance, struct ucred peer, uint64_t ticket,
                      struct mps_reply *reply)
{
    unsigned clients = server_review(instance);
    if (quitting || peer.uid != geteuid() || (!instance->server && !server_start(instance)))
        return CUDA_ERROR_MPS_CONNECTION_FAILED;
    if (server_is_faulted(instance))
        return CUDA_ERROR_MPS_SERVER_NOT_READY;
    reply->entry = clients < MOST_CLIENTS ? clients_add(&instance->machine, instance->machine_fd,
                                                        instance->server, peer.pid, ticket)
                                          : -1;
    reply->thread_percentage = mps_thread_percentage();
    reply->gpu_count = instance->gpu_count;
    memcpy(reply->gpus, instance->gpus, sizeof reply->gpus);
    return reply->entry < 0 ? CUDA_ERROR_MPS_MAX_CLIENTS_REACHED : CUDA_SUCCESS;
}

/* Returns false for quit, which is answered once it is done. */
static bool answer(struct instance *instance, int fd)
{
    struct mps_request request;
    struct mps_reply reply = {0};
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (recv(fd, &request, sizeof request, 0) != sizeof request ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
        return true;
    request.command[sizeof request.command - 1] = '\0';
    if (request.ticket)
        reply.result = (int)admit(instance, peer, request.ticket, &reply);
    else if (strcmp(request.command, "quit") == 0)
        return false;
    else
        commands_obey(instance, request.command, &reply);
    send(fd, &reply, sizeof reply, MSG_NOSIGNAL);
    return true;
}

/* The pid file is also the lock that keeps a second daemon out. */
static int lock_pid_file(const char *path)
{
    mkdir(mps_pipe_directory(), 0777);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0644);
    if (fd < 0)
        err(EXIT_FAILURE, "cannot open %s", path);
    if (flock(fd, LOCK_EX | LOCK_NB) < 0)
        errx(EXIT_FAILURE, "An instance of this daemon is already running");
    return fd;
}

static int open_socket(struct sockaddr_un *address)
{
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (!mps_address(address))
        errx(EXIT_FAILURE, "the pipe directory's path is too long for a socket");
    unlink(address->sun_path);
    if (fd < 0 || bind(fd, (struct sockaddr *)address, sizeof *address) < 0 ||
        listen(fd, SOMAXCONN) < 0)
        err(EXIT_FAILURE, "cannot listen at %s", address->sun_path);
    return fd;
}

static void open_machine(struct instance *instance)
{
    if (machine_open(&instance->machine, getenv(MACHINE_VARIABLE)) < 0)
        err(EXIT_FAILURE, "cannot open the simulated machine that " MACHINE_VARIABLE " names");
    instance->machine_fd = machine_reopen(&instance->machine);
    if (visibility_resolve(&instance->machine, getenv("CUDA_DEVICE_ORDER"),
                           getenv("CUDA_VISIBLE_DEVICES"), instance->gpus,
                           &instance->gpu_count) != CUDA_SUCCESS)
        errx(EXIT_FAILURE, "no GPU is visible");
}

/* Goes on until told to quit, and then until the clients have gone. Returns who told it, or -1. */
static int attend(struct instance *instance, int listener)
{
    int quitter = -1;
    while (server_review(instance) > 0 || !quitting) {
        bool called = poll(&(struct pollfd){listener, POLLIN, 0}, 1, ROUND_MS) > 0;
        int fd = called ? accept(listener, NULL, NULL) : -1;
        server_reap(instance, false);
        if (fd >= 0 && !answer(instance, fd) && !quitting) {
            quitting = true;
            quitter = fd;
        } else if (fd >= 0) {
            close(fd);
        }
    }
    return quitter;
}

void daemon_run(bool detach)
{
    static struct instance instance;
    static const struct mps_reply done;
    struct sockaddr_un address;
    char pid_path[PATH_MAX];
    snprintf(pid_path, sizeof pid_path, "%s/nvidia-cuda-mps-control.pid", mps_pipe_directory());
    open_machine(&instance);
    int pid_file = lock_pid_file(pid_path);
    int listener = open_socket(&address);
    if ((detach && daemon(1, 0) < 0) || ftruncate(pid_file, 0) < 0)
        err(EXIT_FAILURE, "cannot start");
    dprintf(pid_file, "%d\n", getpid());
    signal(SIGTERM, on_signal);

    int quitter = attend(&instance, listener);
    server_reap(&instance, true);
    unlink(address.sun_path);
    unlink(pid_path);
    if (quitter >= 0)
        send(quitter, &done, sizeof done, MSG_NOSIGNAL);
    exit(EXIT_SUCCESS);
}
