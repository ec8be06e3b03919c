#include "admin/start/config_file.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define LARGEST_FILE ((size_t)1 << 20)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

static void clear_entry(void *data)
{
    struct config_entry *entry = data;

    g_free(entry->name);
    g_free(entry->value);
}

/* Files that were joined, or pasted from a web page, have these anywhere. */
static void blank_out(char *text, const char *invisible)
{
    while ((text = strstr(text, invisible)))
        memset(text, ' ', strlen(invisible));
}

static void cut_comment(char *line)
{
    if (*line == ';')
        *line = '\0';
    for (char *mark = line; (mark = strchr(mark, '#')); mark++) {
        if (mark == line || g_ascii_isspace(mark[-1])) {
            *mark = '\0';
            return;
        }
    }
}

static char *spell_name(const char *text)
{
    return g_strdelimit(g_ascii_strdown(text + strspn(text, "-"), -1), "_ ", '-');
}

static char *unwrap_value(char *text)
{
    size_t length = strlen(g_strstrip(text));

    if (length && text[length - 1] == ';')
        text[length - 1] = '\0';
    length = strlen(g_strchomp(text));
    if (length >= 2 && strchr("\"'", *text) && text[length - 1] == *text)
        text[0] = text[length - 1] = ' ';
    return g_strstrip(text);
}

static int add_entry(char *text, unsigned line, GArray *entries, struct problem *problem)
{
    char *equals = strchr(text, '=');

    if (*text == '[')
        return problem_set(problem, "this file has no sections; remove '%.80s'", text);
    if (!equals || equals == text)
        return problem_set(problem, "'%.80s' is not a setting; write NAME = VALUE", text);
    *equals = '\0';

    const char *value = unwrap_value(equals + 1);
    if (!*value)
        return problem_set(problem, "'%.80s' has no value; give one, or remove the line",
                           g_strchomp(text));
    /* To guess at "administrators = ann ; bob" could let in someone who was meant to be out. */
    if (strchr(value, ';'))
        return problem_set(problem, "';' could separate items or begin a comment; use ',' or '#'");

    struct config_entry entry = {line, spell_name(g_strchomp(text)), g_strdup(value)};
    g_array_append_val(entries, entry);
    return 0;
}

static int parse_line(const char *bytes, size_t size, unsigned line, GArray *entries,
                      struct problem *problem)
{
    g_autofree char *text = g_strndup(bytes, size);

    if (strlen(text) < size)
        return problem_set(problem, "this is UTF-16, or not text; save the file as UTF-8");
    blank_out(text, BYTE_ORDER_MARK);
    blank_out(text, NO_BREAK_SPACE);
    cut_comment(g_strchug(text));
    return *text ? add_entry(g_strchomp(text), line, entries, problem) : 0;
}

GArray *config_file_parse(const char *bytes, size_t size, struct problem *problem)
{
    g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(struct config_entry));
    unsigned line = 1;

    g_array_set_clear_func(entries, clear_entry);
    for (size_t start = 0, end = 0; start < size; start = ++end, line++) {
        while (end < size && bytes[end] != '\r' && bytes[end] != '\n')
            end++;
        if (parse_line(bytes + start, end - start, line, entries, problem) < 0) {
            problem_format(problem, "line %u: %s", line, problem->text);
            return NULL;
        }
        end += end + 1 < size && bytes[end] == '\r' && bytes[end + 1] == '\n';
    }
    return g_steal_pointer(&entries);
}

static int check_file(FILE *file, uid_t owner, struct problem *problem)
{
    struct stat info;

    if (fstat(fileno(file), &info) < 0 || !S_ISREG(info.st_mode))
        return problem_set(problem, "it is not a regular file; name one that is");
    if (info.st_mode & (S_IWGRP | S_IWOTH))
        return problem_set(problem, "other users can write it, and so make themselves "
                                    "administrators; run 'chmod go-w' on it");
    if (owner != CONFIG_FILE_ANY_OWNER && info.st_uid != owner && info.st_uid != 0)
        return problem_set(problem,
                           "it belongs to uid %u, who could name any administrator; give it to "
                           "root or the broker's own user (uid %u)",
                           info.st_uid, owner);
    return 0;
}

static GArray *parse_file(FILE *file, struct problem *problem)
{
    char *bytes = g_malloc(LARGEST_FILE + 1);
    size_t size = fread(bytes, 1, LARGEST_FILE + 1, file);
    GArray *entries = NULL;

    if (ferror(file))
        problem_format(problem, "it cannot be read: %s", g_strerror(errno));
    else if (size > LARGEST_FILE)
        problem_format(problem, "it is over 1M; name a config file");
    else
        entries = config_file_parse(bytes, size, problem);
    g_free(bytes);
    return entries;
}

GArray *config_file_read(const char *path, uid_t owner, struct problem *problem)
{
    FILE *file = fopen(path, "re");

    if (!file) {
        problem_format(problem, "it cannot be read: %s", g_strerror(errno));
        return NULL;
    }

    GArray *entries = check_file(file, owner, problem) < 0 ? NULL : parse_file(file, problem);
    fclose(file);
    return entries;
}

const struct config_entry *config_file_find(const GArray *entries, const char *name)
{
    for (unsigned i = 0; i < entries->len; i++) {
        const struct config_entry *entry = &g_array_index(entries, struct config_entry, i);

        if (strcmp(entry->name, name) == 0)
            return entry;
    }
    return NULL;
}
