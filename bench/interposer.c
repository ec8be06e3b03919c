/* What the interposer adds to a kernel launch. Run it under `agarun --swap --gpus 0.5`, where every
 * measure is on, with a label for its line.
 *
 * A real launch takes microseconds and varies by more than is to be measured. So this times one
 * that the driver refuses at once, for which the wrapper does all the same work. */
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "../tests/programs/workload.h"
#include "measure.h"

#define ROUNDS 51
#define LAUNCHES 20000
#define TARGET_NS 50

typedef __typeof__(cuLaunchKernel) launch_function;

static struct workload work;
static volatile sig_atomic_t system_calls;

static double time_launches(launch_function *launch)
{
    double began = now_ms();

    for (int i = 0; i < LAUNCHES; i++)
        launch(NULL, 1, 1, 1, 1, 1, 1, 0, work.stream, NULL, NULL);
    return (now_ms() - began) * 1e6 / LAUNCHES;
}

/* By glibc's own dlsym(), which the interposer hides. */
static launch_function *find_drivers_own(void)
{
    void *(*look_up)(void *, const char *) =
        (__typeof__(look_up))dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    void *found = look_up ? look_up(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernel") : NULL;

    if (!found || found == (void *)cuLaunchKernel)
        errx(EXIT_FAILURE, "this needs glibc 2.34, and to run under agarun");
    return (launch_function *)found;
}

static void count_system_call(int number)
{
    (void)number;
    system_calls++;
}

/* This thread's system calls are counted in place of being made. It makes one to prove that. */
static void *launch_watched(void *counted)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigreturn, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};

    CHECK(cuCtxSetCurrent(work.context));
    time_launches(cuLaunchKernel);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) < 0)
        err(EXIT_FAILURE, "cannot watch system calls");
    for (int i = 0; i < LAUNCHES; i++)
        cuLaunchKernel(NULL, 1, 1, 1, 1, 1, 1, 0, work.stream, NULL, NULL);
    syscall(SYS_getppid);
    *(int *)counted = system_calls - 1;
    syscall(SYS_exit, 0);
    return NULL;
}

int main(int argc, char **argv)
{
    static double added[ROUNDS];
    launch_function *own = find_drivers_own();
    pthread_t thread;
    int counted = -1;

    CHECK(workload_begin(&work));
    for (int i = 0; i < ROUNDS; i++)
        added[i] = time_launches(cuLaunchKernel) - time_launches(own);
    signal(SIGSYS, count_system_call);
    pthread_create(&thread, NULL, launch_watched, &counted);
    pthread_join(thread, NULL);

    double ns = median(added, ROUNDS);
    printf("added to a launch (%s): %.0f ns (target %d), and %d system calls in %d (target 0)\n",
           argc > 1 ? argv[1] : "", ns, TARGET_NS, counted, LAUNCHES);
    return ns <= TARGET_NS && counted == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
