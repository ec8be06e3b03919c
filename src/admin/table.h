/* Columns of text for a terminal. Cells are made plain, so they may hold anything. */
#pragma once

#include <stddef.h>

struct table;

/* `headings` ends with NULL. */
struct table *table_new(const char *const *headings);

/* Fills the next cell, row by row. */
void table_add(struct table *table, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Prints the table after an empty line, unless it has no rows, and frees it. On a terminal the
 * last column is wrapped; elsewhere each row is one line, for grep. */
void table_print(struct table *table);

/* Prints a plain line of text, which is also wrapped on a terminal. */
void table_print_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* How many columns the terminal has, or INT_MAX if output goes elsewhere. */
int table_room(void);
