/* Writing the objects of a long JSON array as text, without a tree of them all. Each has the same
 * fields in the same order, and leaves out those that are as in the one before. The jobs of a sweep
 * differ in three or four, so this spares both ends nine tenths of the text. */
#ifndef BROKER_API_STATUS_REPORT_ROWS_H
#define BROKER_API_STATUS_REPORT_ROWS_H

#include <glib.h>
#include <jansson.h>

#define ROWS_FIELDS_MAX 48

struct rows {
    GString *text;
    unsigned field;
    json_t *before[ROWS_FIELDS_MAX];
};

void rows_open(struct rows *rows, GString *text);
void rows_close(struct rows *rows);

void rows_begin(struct rows *rows);
/* Takes over the reference. The name must need no escapes. */
void rows_put(struct rows *rows, const char *name, json_t *value);
void rows_end(struct rows *rows);

/* Appends a value's text, by json_dumps()'s flags, and takes over the reference. */
void rows_append(GString *text, json_t *value, size_t flags);

#endif
