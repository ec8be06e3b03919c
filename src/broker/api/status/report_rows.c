#include "broker/api/status/report_rows.h"

static int append_piece(const char *piece, size_t size, void *text)
{
    g_string_append_len(text, piece, (gssize)size);
    return 0;
}

void rows_append(GString *text, json_t *value, size_t flags)
{
    json_dump_callback(value, append_piece, text, JSON_COMPACT | JSON_ENCODE_ANY | flags);
    json_decref(value);
}

static void separate(GString *text, char opening)
{
    if (text->str[text->len - 1] != opening)
        g_string_append_c(text, ',');
}

void rows_open(struct rows *rows, GString *text)
{
    *rows = (struct rows){.text = g_string_append_c(text, '[')};
}

void rows_close(struct rows *rows)
{
    g_string_append_c(rows->text, ']');
    for (unsigned i = 0; i < rows->field; i++)
        json_decref(rows->before[i]);
}

void rows_begin(struct rows *rows)
{
    separate(rows->text, '[');
    g_string_append_c(rows->text, '{');
    rows->field = 0;
}

void rows_put(struct rows *rows, const char *name, json_t *value)
{
    g_assert(rows->field < ROWS_FIELDS_MAX);

    json_t **before = &rows->before[rows->field++];

    /* Jansson makes no string of NULL or of bad UTF-8. */
    value = value ? value : json_null();
    if (!json_equal(value, *before)) {
        separate(rows->text, '{');
        g_string_append_c(rows->text, '"');
        g_string_append(rows->text, name);
        g_string_append(rows->text, "\":");
        rows_append(rows->text, json_incref(value), 0);
    }
    json_decref(*before);
    *before = value;
}

void rows_end(struct rows *rows)
{
    g_string_append_c(rows->text, '}');
}
