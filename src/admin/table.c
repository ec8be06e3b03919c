#include "admin/table.h"

#include <glib.h>
#include <stdio.h>

#include "common/text.h"

#define COLUMNS_MAX 12
#define GAP 2

struct table {
    unsigned columns;
    int widths[COLUMNS_MAX];
    GPtrArray *cells;
};

static int width_of(const char *text)
{
    int width = 0;

    for (; *text; text = g_utf8_next_char(text)) {
        gunichar character = g_utf8_get_char(text);

        if (!g_unichar_iszerowidth(character))
            width += g_unichar_iswide(character) ? 2 : 1;
    }
    return width;
}

struct table *table_new(const char *const *headings)
{
    struct table *table = g_new0(struct table, 1);

    table->cells = g_ptr_array_new_with_free_func(g_free);
    while (headings[table->columns])
        table->columns++;
    g_assert(table->columns <= COLUMNS_MAX);
    for (; *headings; headings++)
        table_add(table, "%s", *headings);
    return table;
}

void table_add(struct table *table, const char *format, ...)
{
    int *width = &table->widths[table->cells->len % table->columns];
    char plain[2048];
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    text_plain(plain, sizeof plain, text);
    *width = MAX(*width, width_of(plain));
    g_ptr_array_add(table->cells, g_strdup(plain));
}

static void print_row(const struct table *table, char *const *cells)
{
    int padding = 0;

    for (unsigned column = 0; column < table->columns; column++) {
        if (*cells[column]) {
            printf("%*s%s", padding, "", cells[column]);
            padding = 0;
        }
        padding += table->widths[column] - width_of(cells[column]) + GAP;
    }
    putchar('\n');
}

void table_print(struct table *table)
{
    if (table->cells->len > table->columns) {
        putchar('\n');
        for (unsigned at = 0; at + table->columns <= table->cells->len; at += table->columns)
            print_row(table, (char **)table->cells->pdata + at);
    }
    g_ptr_array_free(table->cells, TRUE);
    g_free(table);
}
