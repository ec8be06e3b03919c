#include "broker/base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "common/text.h"

#define GATHER_US 2000         /* between writes, so that a burst wakes the writer once */
#define BACKLOG_MAX (4U << 20) /* bytes, beyond which lines are dropped */
#define LAST_WORDS_US G_USEC_PER_SEC

struct entry {
    time_t time;
    char sentence[];
};

static struct {
    int fd;
    enum log_level threshold;
    bool is_stderr;

    GMutex lock; /* guards the rest */
    GCond changed;
    GPtrArray *waiting;
    size_t backlog; /* bytes that are waiting or being written */
} journal = {.fd = -1, .threshold = LOG_EVENT};

/* Returns the size of the entries. A line that cannot be written is dropped. */
static size_t write_entries(const GPtrArray *entries)
{
    g_autoptr(GString) lines = g_string_new(NULL);
    size_t bytes = 0;

    for (unsigned i = 0; i < entries->len; i++) {
        const struct entry *entry = entries->pdata[i];
        char plain[2048];
        char stamp[32];
        struct tm local;

        text_plain(plain, sizeof plain, entry->sentence);
        strftime(stamp, sizeof stamp, "%FT%T%z", localtime_r(&entry->time, &local));
        g_string_append_printf(lines, "%s %s\n", stamp, plain);
        bytes += strlen(entry->sentence) + 1;
    }
    dprintf(journal.fd, "%s", lines->str);
    return bytes;
}

static void *keep_writing(void *unused)
{
    sigset_t all;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    for (;; g_usleep(GATHER_US)) {
        g_mutex_lock(&journal.lock);
        while (!journal.waiting)
            g_cond_wait(&journal.changed, &journal.lock);

        g_autoptr(GPtrArray) entries = g_steal_pointer(&journal.waiting);
        g_mutex_unlock(&journal.lock);

        size_t bytes = write_entries(entries);
        g_mutex_lock(&journal.lock);
        journal.backlog -= bytes;
        g_cond_broadcast(&journal.changed);
        g_mutex_unlock(&journal.lock);
    }
    return unused;
}

int log_open(const char *path, bool verbose, struct problem *problem)
{
    journal.fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
    if (journal.fd < 0)
        return problem_set(problem, "cannot open the log %s: %s; choose another with --log-path",
                           path, strerror(errno));
    journal.threshold = verbose ? LOG_DETAIL : LOG_EVENT;
    tzset();
    g_thread_unref(g_thread_new("log", keep_writing, NULL));
    return 0;
}

void log_take_over_stderr(void)
{
    journal.is_stderr = dup2(journal.fd, STDERR_FILENO) == STDERR_FILENO;
}

void log_line(enum log_level level, const char *format, ...)
{
    char sentence[2048];
    va_list arguments;

    if (level < journal.threshold)
        return;
    va_start(arguments, format);
    vsnprintf(sentence, sizeof sentence, format, arguments);
    va_end(arguments);
    if (level == LOG_NOTICE && !journal.is_stderr)
        text_say("%s", sentence);

    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&journal.lock);
    size_t size = strlen(sentence) + 1;

    if (journal.fd < 0 || journal.backlog > BACKLOG_MAX)
        return;

    struct entry *entry = g_malloc(sizeof *entry + size);
    entry->time = time(NULL);
    memcpy(entry->sentence, sentence, size);
    if (!journal.waiting) {
        journal.waiting = g_ptr_array_new_with_free_func(g_free);
        g_cond_broadcast(&journal.changed);
    }
    g_ptr_array_add(journal.waiting, entry);
    journal.backlog += size;
}

void log_flush(void)
{
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&journal.lock);
    int64_t deadline = g_get_monotonic_time() + LAST_WORDS_US;

    while (journal.backlog && g_cond_wait_until(&journal.changed, &journal.lock, deadline))
        continue;
}
