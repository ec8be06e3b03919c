/* AGA's costs, each measured in turn with what it is held against. bench/run builds and starts it.
 *
 *     bench launch | acquire | kill TENANT LABEL
 */
#include <aga.h>
#include <err.h>
#include <nvml.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "measure.h"

#define LAUNCHES 300
#define ACQUIRES 5000
#define KILLS 30
#define KILL_TARGET_MS 100

static double time_command(char *const *words)
{
    double began = now_ms();
    int status = -1;

    waitpid(spawn(words, -1), &status, 0);
    if (status != 0)
        errx(EXIT_FAILURE, "%s failed", words[0]);
    return now_ms() - began;
}

static void bench_launch(void)
{
    static double ours[LAUNCHES];
    static double plain[LAUNCHES];

    for (int i = 0; i < LAUNCHES; i++) {
        ours[i] = time_command((char *[]){"agarun", "--hold", "--quiet", "true", NULL});
        plain[i] = time_command((char *[]){"nice", "true", NULL});
    }

    double a = median(ours, LAUNCHES);
    double b = median(plain, LAUNCHES);
    printf("agarun --hold true: %.2f ms, %.2fx of nice true (%.2f ms)\n", a, a / b, b);
}

static int start_echo(void)
{
    int ends[2];
    char byte;

    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0)
        err(EXIT_FAILURE, "socketpair");
    if (fork() == 0) {
        close(ends[0]);
        while (read(ends[1], &byte, 1) == 1 && write(ends[1], &byte, 1) == 1)
            continue;
        _exit(EXIT_SUCCESS);
    }
    return ends[0];
}

static void bench_acquire(void)
{
    static double ours[ACQUIRES];
    static double bare[ACQUIRES];
    int echo = start_echo();
    char byte = 0;
    aga_t *aga;

    check_aga(aga_open(&aga, NULL));
    for (int i = 0; i < ACQUIRES; i++) {
        double began = now_ms();

        check_aga(aga_acquire(aga, AGA_FOREVER));
        ours[i] = now_ms() - began;
        check_aga(aga_release(aga));

        began = now_ms();
        if (write(echo, &byte, 1) != 1 || read(echo, &byte, 1) != 1)
            err(EXIT_FAILURE, "echo");
        bare[i] = now_ms() - began;
    }
    aga_close(aga);

    double a = median(ours, ACQUIRES) * 1e3;
    double b = median(bare, ACQUIRES) * 1e3;
    printf("aga_acquire: %.0f us, %.2fx of a bare socket round trip (%.0f us)\n", a, a / b, b);
}

struct victim {
    pid_t pid;
    nvmlDevice_t gpu;
    double killed_at;
    double let_go_at;
};

static bool is_listed(const struct victim *victim)
{
    nvmlProcessInfo_t processes[64];
    unsigned count = 64;

    if (nvmlDeviceGetComputeRunningProcesses(victim->gpu, &count, processes) != NVML_SUCCESS)
        errx(EXIT_FAILURE, "NVML cannot list processes");
    while (count--) {
        if (processes[count].pid == (unsigned)victim->pid)
            return true;
    }
    return false;
}

/* Notes the last moment at which the driver was known to have it, which errs against AGA. */
static void *kill_and_watch(void *context)
{
    struct victim *victim = context;
    double asked_at = victim->killed_at = victim->let_go_at = now_ms();

    kill(victim->pid, SIGKILL);
    while (is_listed(victim)) {
        victim->let_go_at = asked_at;
        poll(NULL, 0, 1);
        asked_at = now_ms();
    }
    return NULL;
}

/* Returns the time from the driver's letting go of a killed job to the next job's grant. */
static double time_kill(aga_t *aga, char *tenant, double *driver_ms)
{
    struct victim victim;
    char line[256] = "";
    pthread_t watcher;
    int ends[2];
    char *uuid;

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        err(EXIT_FAILURE, "socketpair");

    pid_t launcher = spawn((char *[]){"agarun", "--hold", "--quiet", tenant, NULL}, ends[1]);
    close(ends[1]);
    if (read(ends[0], line, sizeof line - 1) <= 0)
        errx(EXIT_FAILURE, "the tenant did not start");
    victim.pid = (pid_t)strtol(strtok(line, "\n"), &uuid, 10);
    if (nvmlDeviceGetHandleByUUID(++uuid, &victim.gpu) != NVML_SUCCESS)
        errx(EXIT_FAILURE, "NVML does not know %s", uuid);
    check_aga(aga_set_on(aga, uuid));
    check_aga(aga_enqueue(aga));

    pthread_create(&watcher, NULL, kill_and_watch, &victim);
    check_aga(aga_acquire(aga, AGA_FOREVER));
    double granted_at = now_ms();

    pthread_join(watcher, NULL);
    check_aga(aga_release(aga));
    waitpid(launcher, NULL, 0);
    close(ends[0]);
    *driver_ms = victim.let_go_at - victim.killed_at;
    return granted_at - victim.let_go_at;
}

static bool bench_kill(char *tenant, const char *label)
{
    double delays[KILLS];
    double drivers[KILLS];
    aga_t *aga;

    if (nvmlInit() != NVML_SUCCESS)
        errx(EXIT_FAILURE, "NVML does not start");
    check_aga(aga_open(&aga, NULL));
    for (int i = 0; i < KILLS; i++)
        delays[i] = time_kill(aga, tenant, &drivers[i]);
    aga_close(aga);

    double typical = median(delays, KILLS);
    double worst = delays[KILLS - 1];
    printf("SIGKILL, %s: the driver lets go after %.0f ms, and the next job has the GPU %.1f ms "
           "later; at worst %.1f ms, %.2fx of the %d ms allowed\n",
           label, median(drivers, KILLS), typical, worst, worst / KILL_TARGET_MS, KILL_TARGET_MS);
    return worst <= KILL_TARGET_MS;
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "launch") == 0)
        bench_launch();
    else if (argc == 2 && strcmp(argv[1], "acquire") == 0)
        bench_acquire();
    else if (argc == 4 && strcmp(argv[1], "kill") == 0)
        return bench_kill(argv[2], argv[3]) ? EXIT_SUCCESS : EXIT_FAILURE;
    else
        errx(EXIT_FAILURE, "usage: bench launch | acquire | kill TENANT LABEL");
    return EXIT_SUCCESS;
}
