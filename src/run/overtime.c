#include "run/overtime.h"

#include <dirent.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/process.h"

#define GRACE_MS 10000
#define AGAIN_MS 200
#define LONGEST_GAP_MS 30000

static atomic_bool struck;

static void pause_for(int64_t ms)
{
    int64_t deadline = clock_deadline(ms);

    while (clock_left(deadline))
        poll(NULL, 0, clock_left(deadline));
}

/* Only the broker knows how long the program has stood waiting for a GPU, which does not count. */
static int64_t time_owed(const struct session *session)
{
    struct wire_message answer;
    struct endpoint endpoint = {0};
    struct link link = {.fd = -1};
    struct problem ignored;

    if (!session || session->joined)
        return 0;

    struct wire_message question = {.type = WIRE_CLOCK, .key = session->key};
    bool answered = endpoint_complete(&endpoint, &ignored) == 0 &&
                    link_open(&link, &endpoint, (struct wire_message){0}, &answer, &ignored) == 0 &&
                    link_send(&link, &question, &ignored) == 0 &&
                    link_expect(&link, WIRE_TIME_LEFT, &answer, &ignored) == 0;

    link_close(&link);
    return answered && answer.limit > 1 ? (int64_t)answer.limit : 0;
}

static int64_t larger(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* Asks along the way, or a broker's death would turn all past waiting into running. */
static void await_limit(const struct keeper_job *job)
{
    int64_t deadline = clock_deadline(job->limit_ms);
    int64_t gap = larger(job->limit_ms / 10, AGAIN_MS);

    if (gap > LONGEST_GAP_MS)
        gap = LONGEST_GAP_MS;
    do {
        int64_t left = deadline - clock_ms();

        pause_for(larger(left < gap ? left : gap, 0));

        int64_t owed = time_owed(job->session);
        if (owed)
            deadline = larger(deadline, clock_deadline(larger(owed, AGAIN_MS)));
    } while (clock_ms() < deadline);
}

static void signal_descendants(const struct keeper_job *job, int number)
{
    DIR *all = opendir("/proc");
    pid_t self = getpid();

    if (!all)
        return;
    for (const struct dirent *entry; (entry = readdir(all));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        struct process process;

        if (pid <= 0 || pid == self || process_read(pid, &process) < 0 ||
            !process_is_below(process, self))
            continue;
        keeper_prepare_signal(job, pid, number, false);
        kill(pid, number);
    }
    closedir(all);
}

/* It ends with the keeper. */
static _Noreturn void *watch(void *data)
{
    const struct keeper_job *job = data;

    await_limit(job);
    struck = true;
    signal_descendants(job, SIGTERM);
    signal_descendants(job, SIGCONT);
    for (pause_for(GRACE_MS);; pause_for(AGAIN_MS))
        signal_descendants(job, SIGKILL);
}

void overtime_watch(const struct keeper_job *job)
{
    pthread_t thread;

    /* The scheduler relies on the limit, so a job that cannot be timed does not run on. */
    if (job->limit_ms && pthread_create(&thread, NULL, watch, (void *)job) != 0)
        signal_descendants(job, SIGKILL);
}

void overtime_finish(void)
{
    while (struck && waitpid(-1, NULL, __WNOTHREAD) > 0)
        continue;
}

bool overtime_has_struck(void)
{
    return struck;
}
