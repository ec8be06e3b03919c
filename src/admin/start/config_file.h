/* The config file's syntax: lines of "name = value", and comments. aga.conf(5) describes it.
 *
 * GLib's key files would not do: they name no line, and let a repeated key pass. */
#pragma once

#include <glib.h>
#include <sys/types.h>

#include "common/problem.h"

#define CONFIG_FILE_ANY_OWNER ((uid_t) - 1)

struct config_entry {
    unsigned line;
    char *name;  /* in lower case, with dashes between its words */
    char *value; /* not empty */
};

/* These return an array of struct config_entry in the file's order, or NULL. */
GArray *config_file_parse(const char *bytes, size_t size, struct problem *problem);
/* Refuses a file that anyone but root and `owner` could have written. */
GArray *config_file_read(const char *path, uid_t owner, struct problem *problem);

/* The first entry of that name, or NULL. */
const struct config_entry *config_file_find(const GArray *entries, const char *name);
