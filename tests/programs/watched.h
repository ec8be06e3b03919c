/* Counting the system calls that some code makes. */
#pragma once

#include <err.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static volatile sig_atomic_t watched_calls;

static inline void watched_count(int number)
{
    (void)number;
    watched_calls++;
}

/* The calls are counted in place of being made. One is made on purpose, to prove that. */
static inline void *watched_run(void *work)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigreturn, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};

    ((void (*)(void))work)();
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) < 0)
        err(EXIT_FAILURE, "cannot watch system calls");
    ((void (*)(void))work)();
    syscall(SYS_getppid);
    syscall(SYS_exit, 0);
    return NULL;
}

/* Runs `work` twice in a new thread, and returns how many system calls the second run made. */
static inline int watched_system_calls(void (*work)(void))
{
    pthread_t thread;

    watched_calls = 0;
    sigaction(SIGSYS, &(struct sigaction){.sa_handler = watched_count}, NULL);
    pthread_create(&thread, NULL, watched_run, (void *)work);
    pthread_join(thread, NULL);
    return watched_calls - 1;
}
