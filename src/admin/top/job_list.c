#include "admin/top/job_list.h"

#include <limits.h>
#include <string.h>

#include "admin/fields.h"
#include "admin/phrases.h"
#include "admin/top/columns.h"

#define FAILURES_MAX 5 /* rows */
#define NAME_WIDTH 40

enum {
    ID,
    USER,
    NAME,
    STATE,
    TIME,
    WORDS,
    LIST_COLUMNS
};

static const struct column layout[LIST_COLUMNS] = {
    [ID] = {"JOB", .least = 15, .right = true},
    [USER] = {"USER", .least = 8, .rank = 1},
    [NAME] = {"NAME", .least = 12},
    [STATE] = {"STATE", .least = 7},
    [TIME] = {"FOR", .least = 6, .rank = 3, .right = true, .wanted = 6},
    [WORDS] = {"HAS OR WANTS", .least = 26, .rank = 2},
};

/* In the order of the list. */
enum part {
    PART_FLAGGED,
    PART_FOREIGN,
    PART_HOLDERS,
    PART_QUEUE,
    PART_REST,
    PART_FAILURES
};

struct row {
    enum part part;
    long long place;
    char *cells[LIST_COLUMNS];
};

struct job_list {
    GArray *rows;
};

enum style job_list_style(const char *state)
{
    static const struct {
        const char *state;
        enum style style;
    } styles[] = {{"gpu", STYLE_BUSY},        {"cpu", STYLE_ON_CPU},   {"waiting", STYLE_WAITING},
                  {"foreign", STYLE_FOREIGN}, {"failed", STYLE_ALARM}, {"idle", STYLE_FAINT}};

    for (size_t i = 0; i < G_N_ELEMENTS(styles); i++) {
        if (strcmp(styles[i].state, state) == 0)
            return styles[i].style;
    }
    return STYLE_PLAIN;
}

static void clear_row(void *data)
{
    struct row *row = data;

    for (int i = 0; i < LIST_COLUMNS; i++)
        g_free(row->cells[i]);
}

static char *describe_foreign_process(const json_t *process, const json_t *gpu)
{
    GString *words = g_string_new(NULL);

    g_string_printf(words, "pid %lld, %s on %lld", number_of(process, "pid"),
                    size_of(process, "memory").text, number_of(gpu, "index"));
    if (flag_of(process, "blocks"))
        g_string_append(words, ", blocks the GPU");
    if (flag_of(process, "graphics"))
        g_string_append(words, ", graphics only");
    else if (number_of(process, "idle"))
        g_string_append_printf(words, ", idle for %s", duration_of(process, "idle").text);
    return g_string_free(words, FALSE);
}

static void add_foreign_processes(GArray *rows, const json_t *gpu)
{
    const json_t *process;
    size_t i;

    json_array_foreach (json_object_get(gpu, "foreign"), i, process) {
        struct row row = {.part = PART_FOREIGN};

        row.cells[ID] = g_strdup("-");
        row.cells[USER] = g_strdup(text_of(process, "user"));
        row.cells[NAME] = g_strdup(text_of(process, "command"));
        row.cells[STATE] = g_strdup("foreign");
        row.cells[TIME] = g_strdup("");
        row.cells[WORDS] = describe_foreign_process(process, gpu);
        g_array_append_val(rows, row);
    }
}

/* Takes over `words`. */
static void add_fold(GArray *rows, const struct fold *fold, enum part part, char *words)
{
    struct row row = {.part = part, .place = fold->first_place ? fold->first_place : LLONG_MAX};

    row.cells[ID] = phrase_ids(fold);
    row.cells[USER] = g_strdup(text_of(fold->job, "user"));
    row.cells[NAME] = fold->count > 1 ? g_strdup_printf("%zu x %s", fold->count, fold->name)
                                      : g_strdup(fold->name);
    row.cells[STATE] = g_strdup(part == PART_FAILURES ? "failed" : text_of(fold->job, "state"));
    row.cells[TIME] = g_strdup(duration_of(fold->job, "seconds").text);
    row.cells[WORDS] = words;
    g_array_append_val(rows, row);
}

static enum part part_of(const json_t *job)
{
    if (json_array_size(json_object_get(job, "flags")))
        return PART_FLAGGED;
    if (strcmp(text_of(job, "state"), "gpu") == 0)
        return PART_HOLDERS;
    return number_of(job, "place") || strcmp(text_of(job, "state"), "waiting") == 0 ? PART_QUEUE
                                                                                    : PART_REST;
}

/* Flags come first, since the end of a row may be cut off. */
static char *describe_job(const struct fold *fold, const json_t *gpus)
{
    g_autofree char *state_text = phrase_state(fold, gpus);
    GString *words = g_string_new(NULL);
    const json_t *flag;
    size_t i;

    json_array_foreach (json_object_get(fold->job, "flags"), i, flag)
        g_string_append_printf(words, "%s; ", json_string_value(flag));
    g_string_append(words, state_text);
    return g_string_free(words, FALSE);
}

static void add_jobs(GArray *rows, const json_t *status, bool folded)
{
    g_autoptr(GArray) jobs = folds_make(json_object_get(status, "jobs"), !folded);
    g_autoptr(GArray) failures = folds_make(json_object_get(status, "ended"), !folded);

    for (unsigned i = 0; i < jobs->len; i++) {
        const struct fold *fold = &g_array_index(jobs, struct fold, i);

        add_fold(rows, fold, part_of(fold->job),
                 describe_job(fold, json_object_get(status, "gpus")));
    }
    for (unsigned i = 0; i < MIN(failures->len, FAILURES_MAX); i++) {
        const struct fold *fold = &g_array_index(failures, struct fold, i);

        add_fold(rows, fold, PART_FAILURES, phrase_ending(fold->job));
    }
}

static int by_part_and_place(const void *left, const void *right)
{
    const struct row *a = left;
    const struct row *b = right;

    if (a->part != b->part)
        return (int)a->part - (int)b->part;
    return (a->place > b->place) - (a->place < b->place);
}

struct job_list *job_list_new(const json_t *status, bool folded)
{
    struct job_list *list = g_new(struct job_list, 1);
    const json_t *gpu;
    size_t i;

    list->rows = g_array_new(FALSE, FALSE, sizeof(struct row));
    g_array_set_clear_func(list->rows, clear_row);
    json_array_foreach (json_object_get(status, "gpus"), i, gpu)
        add_foreign_processes(list->rows, gpu);
    add_jobs(list->rows, status, folded);
    g_array_sort(list->rows, by_part_and_place); /* which is stable */
    return list;
}

void job_list_free(struct job_list *list)
{
    if (list)
        g_array_free(list->rows, TRUE);
    g_free(list);
}

int job_list_length(const struct job_list *list)
{
    return (int)list->rows->len;
}

static void draw_row(const struct column *columns, int y, const struct row *row)
{
    for (int i = 0; i < LIST_COLUMNS; i++) {
        enum style style = row->part == PART_FAILURES ? STYLE_FAINT : STYLE_PLAIN;

        if (i == STATE)
            style = job_list_style(row->cells[i]);
        else if (i == WORDS && row->part == PART_FLAGGED)
            style = STYLE_ALARM;
        column_put(&columns[i], y, style, row->cells[i]);
    }
}

void job_list_draw(const struct job_list *list, struct box line, int first, int count)
{
    struct column columns[LIST_COLUMNS];

    memcpy(columns, layout, sizeof layout);
    for (int n = first; n < first + count; n++) {
        for (int i = 0; i < LIST_COLUMNS; i++)
            column_admit(&columns[i], g_array_index(list->rows, struct row, n).cells[i]);
    }
    columns[NAME].wanted = MIN(columns[NAME].wanted, MAX(NAME_WIDTH, line.width / 3));
    columns_arrange(columns, LIST_COLUMNS, line.width);
    columns_draw_headings(columns, LIST_COLUMNS, line);
    for (int n = 0; n < count; n++)
        draw_row(columns, line.y + 1 + n, &g_array_index(list->rows, struct row, first + n));
}
