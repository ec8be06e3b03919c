#include "assigner/log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "common/text.h"

static int log_fd = -1;
static enum log_level threshold = LOG_EVENT;

int log_open(const char *path, bool verbose, struct problem *problem)
{
    log_fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
    if (log_fd < 0)
        return problem_set(problem, "cannot open the log %s: %s; choose another with --log-path",
                           path, strerror(errno));
    threshold = verbose ? LOG_DETAIL : LOG_EVENT;
    tzset();
    return 0;
}

/* A line that cannot be written is dropped: a full disk must not stop grants. */
void log_line(enum log_level level, const char *format, ...)
{
    char sentence[2048];
    char plain[sizeof sentence];
    char stamp[32];
    time_t now = time(NULL);
    struct tm local;
    va_list arguments;

    if (level < threshold)
        return;
    va_start(arguments, format);
    vsnprintf(sentence, sizeof sentence, format, arguments);
    va_end(arguments);
    if (level == LOG_NOTICE)
        text_say("%s", sentence);
    text_plain(plain, sizeof plain, sentence);
    strftime(stamp, sizeof stamp, "%FT%T%z", localtime_r(&now, &local));
    dprintf(log_fd, "%s %s\n", stamp, plain);
}
