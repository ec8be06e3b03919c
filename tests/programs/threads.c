/* libaga from many threads, against a broker with one GPU. Exits 0 if all is well. */
#include <aga.h>
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define THREADS 6
#define ROUNDS 200

#define EXPECT(condition) expect(condition, #condition)

static atomic_int holders;
static atomic_bool finished;

static void expect(bool holds, const char *condition)
{
    if (!holds)
        errx(EXIT_FAILURE, "expected %s (%s)", condition, aga_last_error());
}

static void run_threads(void *(*work)(void *), void *argument)
{
    pthread_t threads[THREADS];

    for (int i = 0; i < THREADS; i++)
        EXPECT(pthread_create(&threads[i], NULL, work, argument) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void *take_turns(void *unused)
{
    aga_t *aga;

    EXPECT(aga_open(&aga, "turns") == AGA_OK);
    for (int round = 0; round < ROUNDS; round++) {
        EXPECT(aga_acquire(aga, AGA_FOREVER) == AGA_OK);
        EXPECT(atomic_fetch_add(&holders, 1) == 0);
        sched_yield();
        atomic_fetch_sub(&holders, 1);
        EXPECT(aga_release(aga) == AGA_OK);
    }
    aga_close(aga);
    return unused;
}

static void *share_handle(void *aga)
{
    char text[256];

    for (int round = 0; round < ROUNDS; round++) {
        int result = round % 2 ? aga_acquire(aga, round % 3) : aga_try_acquire(aga);

        EXPECT(result >= AGA_INTERRUPTED);
        EXPECT(aga_enqueue(aga) == AGA_OK);
        EXPECT(aga_should_move(aga) >= 0);
        EXPECT(aga_fd(aga) >= 0);
        EXPECT(aga_describe(aga, text, sizeof text) == AGA_OK);
        EXPECT(aga_release(aga) == AGA_OK);
    }
    return NULL;
}

static void *fork_meanwhile(void *aga)
{
    while (!finished) {
        pid_t child = fork();
        int status = -1;

        if (child == 0)
            _exit(aga_gpu_count(aga) == AGA_FORKED ? 0 : 1);
        waitpid(child, &status, 0);
        EXPECT(status == 0);
    }
    return NULL;
}

static void *wait_until_released(void *aga)
{
    EXPECT(aga_acquire(aga, AGA_FOREVER) == AGA_INTERRUPTED);
    return NULL;
}

static void release_ends_a_wait(aga_t *holder)
{
    char text[256] = "";
    pthread_t thread;
    aga_t *waiter;

    EXPECT(aga_acquire(holder, AGA_FOREVER) == AGA_OK);
    EXPECT(aga_open(&waiter, "waiter") == AGA_OK);
    EXPECT(pthread_create(&thread, NULL, wait_until_released, waiter) == 0);
    while (!strstr(text, "waiting"))
        EXPECT(aga_describe(waiter, text, sizeof text) == AGA_OK);
    EXPECT(aga_release(waiter) == AGA_OK);
    pthread_join(thread, NULL);
    aga_close(waiter);
}

int main(void)
{
    pthread_t rival;
    pthread_t forker;
    aga_t *shared;

    run_threads(take_turns, NULL);

    EXPECT(aga_open(&shared, "shared") == AGA_OK);
    EXPECT(pthread_create(&rival, NULL, take_turns, NULL) == 0);
    EXPECT(pthread_create(&forker, NULL, fork_meanwhile, shared) == 0);
    run_threads(share_handle, shared);
    finished = true;
    pthread_join(forker, NULL);
    pthread_join(rival, NULL);

    release_ends_a_wait(shared);
    aga_close(shared);
    return EXIT_SUCCESS;
}
