#include "run/history.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/gpu_set.h"
#include "common/paths.h"
#include "common/process.h"
#include "common/text.h"
#include "common/timed_child.h"

#define USUAL_NAME "job-history.log"

struct appending {
    const char *path;
    const struct history_entry *entry;
    int error;
};

/* By hand, since agarun links nothing but libc. Bytes that are not UTF-8 are written as Python
 * reads them from a command line, so that none is lost. */
static void put_string(FILE *out, const char *text)
{
    fputc('"', out);
    while (*text) {
        unsigned char byte = (unsigned char)*text;
        size_t length = text_printable(text);

        if (byte == '"' || byte == '\\')
            fputc('\\', out);
        if (length)
            fwrite(text, 1, length, out);
        else
            fprintf(out, "\\u%04x", byte < 0x80 ? byte : 0xdc00U + byte);
        text += length ? length : 1;
    }
    fputc('"', out);
}

static void put_beginning(FILE *out, const struct history_entry *entry)
{
    const char *gpus = *entry->gpus ? entry->gpus : NULL;
    char text[GPU_UUID_SIZE];
    struct tm utc;

    strftime(text, sizeof text, "%FT%TZ", gmtime_r(&entry->began, &utc));
    fprintf(out, "{\"began\": \"%s\", \"job\": %" PRIu64 ", \"name\": ", text, entry->job);
    put_string(out, entry->name);
    fputs(", \"command\": [", out);
    for (char *const *word = entry->command; *word; word++) {
        put_string(out, *word);
        fputs(word[1] ? ", " : "", out);
    }
    fputs("], \"gpus\": [", out);
    while (text_next_item(&gpus, text, sizeof text)) {
        put_string(out, text);
        fputs(gpus ? ", " : "", out);
    }
    fprintf(out, "], \"waited_ms\": %" PRId64, entry->waited_ms);
}

char *history_begin_line(const struct history_entry *entry)
{
    char *line = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&line, &size);

    if (!out)
        return NULL;
    put_beginning(out, entry);
    return fclose(out) == 0 ? line : NULL;
}

/* One write, so that lines of jobs that end together do not mix. */
static int append_line(const char *path, const char *line, size_t size)
{
    int flags = O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC;
    int fd = open(path, flags, 0600);

    if (fd < 0 && errno == ENOENT) {
        paths_make_parents(path);
        fd = open(path, flags, 0600);
    }
    if (fd < 0)
        return errno;

    ssize_t written = write(fd, line, size);
    int error = written < 0 ? errno : 0;

    close(fd);
    return written >= 0 && (size_t)written < size ? ENOSPC : error;
}

static int finish_line(const char *path, const char *beginning, int64_t ran_ms, int status)
{
    char *line;
    int size = !beginning ? -1
                          : asprintf(&line, "%s, \"ran_ms\": %" PRId64 ", \"status\": %d}\n",
                                     beginning, ran_ms, process_exit_code(status));

    if (size < 0)
        return ENOMEM;

    int error = append_line(path, line, (size_t)size);
    free(line);
    return error;
}

void history_append_line(const char *beginning, int64_t ran_ms, int status)
{
    struct path usual = paths_in_home(USUAL_NAME);

    if (*usual.text)
        finish_line(usual.text, beginning, ran_ms, status);
}

static void append_entry(void *state)
{
    struct appending *appending = state;
    const struct history_entry *entry = appending->entry;
    char *beginning = history_begin_line(entry);

    appending->error = finish_line(appending->path, beginning, entry->ran_ms, entry->status);
    free(beginning);
}

void history_record(const char *path, const struct history_entry *entry)
{
    struct path usual = paths_in_home(USUAL_NAME);
    struct appending appending = {path ? path : usual.text, entry, 0};

    if (*appending.path &&
        timed_child_run(append_entry, &appending, sizeof appending, HISTORY_PATIENCE_MS) == 0 &&
        path && appending.error)
        text_say("the run is not recorded in %s: %s", path, strerror(appending.error));
}
