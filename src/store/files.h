/* The store's files in the state directory. These return -1 with errno. */
#pragma once

/* Returns a descriptor that keeps other brokers from the database. EWOULDBLOCK: one has it. */
int files_lock(const char *path);

/* Makes an empty database that only its owner can read, unless there is one. */
int files_create(const char *path);

/* Renames the database to an unused name. Returns that name, for the caller to free, or NULL. */
char *files_set_aside(const char *path);
