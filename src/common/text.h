/* Bounded strings, and users' text made safe to show. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TEXT_DIGITS_MAX 19 /* of an int64_t */

/* These cut short what does not fit. */
void text_copy(char *to, size_t size, const char *from);
void text_append(char *to, size_t size, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Appends an item to a comma-separated list. */
void text_append_item(char *list, size_t size, const char *item);
/* Appends a word as it would be typed at a shell. */
void text_append_quoted(char *to, size_t size, const char *word);

/* Writes a number that is not negative, padded with zeros to `width` digits and with no NUL, and
 * returns the end. A report can hold thirty million numbers, too many for sprintf(). */
char *text_put_number(char *to, int64_t number, int width);

/* Copies the next item of a comma-separated list, without its spaces, and moves *list past it.
 * Returns false at the end, where *list is NULL. An empty list has one empty item. */
bool text_next_item(const char **list, char *item, size_t size);

bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);
/* What follows the last slash. */
const char *text_base_name(const char *path);

/* Returns the length of the printable UTF-8 character at `text`, or 0 if there is none. */
size_t text_printable(const char *text);

/* Copies text as one line that no terminal will act on: other bytes are written as \xNN. */
void text_plain(char *to, size_t size, const char *from);

/* The name that text_say() prints first; NULL for the program's. */
extern const char *text_speaker;

/* Writes "program: sentence" to standard error as one plain line, in one write. */
void text_say(const char *format, ...) __attribute__((format(printf, 1, 2)));
