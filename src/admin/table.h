/* Columns of text for a terminal. Cells are made plain, so they may hold anything. */
#ifndef ADMIN_TABLE_H
#define ADMIN_TABLE_H

#include <stddef.h>

struct table;

/* `headings` ends with NULL. */
struct table *table_new(const char *const *headings);

/* Fills the next cell, row by row. */
void table_add(struct table *table, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Prints the table after an empty line, unless it has no rows, and frees it. */
void table_print(struct table *table);

#endif
