/* A libaga program that a test works line by line. Each line is a call, such as "acquire 100", and
 * is answered with the result and any text that goes with it. */
#include <aga.h>
#include <cuda.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static aga_t *aga;
static char text[512];

static int number(const char *argument)
{
    return (int)strtol(argument, NULL, 10);
}

static int is_readable(int timeout_ms)
{
    return poll(&(struct pollfd){.fd = aga_fd(aga), .events = POLLIN}, 1, timeout_ms);
}

static int ordinal(void)
{
    int result = aga_gpu_uuid(aga, 0, text, sizeof text);

    return result < 0 ? result : aga_cuda_ordinal(text);
}

/* Makes a context on a GPU, by default the granted one, and leaves it there. */
static int touch(const char *uuid)
{
    CUcontext context;
    CUdevice device;
    int result = *uuid ? aga_cuda_ordinal(uuid) : ordinal();

    if (result < 0)
        return result;
    cuDeviceGet(&device, result);
    return (int)cuDevicePrimaryCtxRetain(&context, device);
}

/* Returns the pid of a child that stays until it is killed. */
static int fork_idle_child(void)
{
    pid_t child = fork();

    if (child == 0) {
        close(STDOUT_FILENO);
        close(STDERR_FILENO);
        alarm(120);
        pause();
    }
    return child;
}

/* Returns what a child gets from the handle, which it then closes. */
static int use_in_child(void)
{
    pid_t child = fork();
    int status = 0;

    if (child == 0) {
        int result = aga_release(aga);

        aga_close(aga);
        _exit(-result);
    }
    waitpid(child, &status, 0);
    return -WEXITSTATUS(status);
}

static int close_handle(void)
{
    aga_close(aga);
    aga = NULL;
    return 0;
}

#define CALL(name, expression)   \
    if (strcmp(verb, name) == 0) \
    return (expression)

static int call(const char *verb, const char *argument)
{
    CALL("open", aga_open(&aga, *argument ? argument : NULL));
    CALL("close", close_handle());
    CALL("gpus", aga_set_gpus(aga, strtod(argument, NULL)));
    CALL("memory", aga_set_memory(aga, strtoull(argument, NULL, 10)));
    CALL("on", aga_set_on(aga, argument));
    CALL("try", aga_try_acquire(aga));
    CALL("acquire", aga_acquire(aga, number(argument)));
    CALL("enqueue", aga_enqueue(aga));
    CALL("should_move", aga_should_move(aga));
    CALL("movable", aga_set_movable(aga, number(argument)));
    CALL("decline", aga_decline_move(aga));
    CALL("step", aga_report_step(aga, strtod(argument, NULL)));
    CALL("moved", aga_report_move(aga, strtod(argument, NULL)));
    CALL("peak", aga_report_memory(aga, strtoull(argument, NULL, 10)));
    CALL("readable", is_readable(number(argument)));
    CALL("release", aga_release(aga));
    CALL("count", aga_gpu_count(aga));
    CALL("uuid", aga_gpu_uuid(aga, number(argument), text, sizeof text));
    CALL("stay", aga_must_stay(aga));
    CALL("describe", aga_describe(aga, text, sizeof text));
    CALL("ordinal", *argument ? aga_cuda_ordinal(argument) : ordinal());
    CALL("touch", touch(argument));
    CALL("fork", fork_idle_child());
    CALL("child", use_in_child());
    CALL("pid", getpid());
    abort();
}

static void ignore(int number)
{
    (void)number;
}

int main(void)
{
    char line[512];

    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_RESTART}, NULL);
    while (fgets(line, sizeof line, stdin)) {
        char *argument = line;
        const char *verb = strsep(&argument, " \n");

        argument[strcspn(argument, "\n")] = '\0';
        text[0] = '\0';

        int result = call(verb, argument);
        printf("%d %s\n", result, result < 0 ? aga_last_error() : text);
        fflush(stdout);
    }
    return EXIT_SUCCESS;
}
