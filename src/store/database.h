/* One connection to the SQLite file, for one thread.
 *
 * The first failure sticks, and every later call does nothing. So a transaction reads as a list of
 * statements, with one check at its end. */
#pragma once

#include <glib.h>
#include <sqlite3.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/problem.h"

#define DATABASE_FILE "accounts.db"

enum database_fault {
    DATABASE_SOUND,
    DATABASE_UNAVAILABLE, /* for now: the disk is full, say */
    DATABASE_DAMAGED,
    DATABASE_NEWER,
};

/* Receives a row's columns, and returns whether it wants the next row. */
typedef bool database_visitor(sqlite3_value **columns, void *context);

struct database_visit {
    database_visitor *visitor;
    void *context;
    bool done;
};

struct database {
    sqlite3 *handle;
    GHashTable *statements; /* by the address of their text */
    struct database_visit *visit;
    enum database_fault fault;
    struct problem cause;
};

/* Needs closing even after a failure. */
void database_open(struct database *database, const char *path, bool writable);
/* Accepts a closed database. After a fault, it leaves the files as they are. */
void database_close(struct database *database);

void database_fail(struct database *database, enum database_fault fault, const char *cause);

/* Runs statements that have no parameters. */
void database_script(struct database *database, const char *sql);

/* `sql` is a string constant. `types` has a letter for each parameter: `i` for an int64_t, `n` for
 * one that is NULL if negative, `d` for a double, `s` for a string that outlives the query. */
sqlite3_stmt *database_query(struct database *database, const char *sql, const char *types, ...);
/* Whether there is another row. */
bool database_step(struct database *database, sqlite3_stmt *query);

/* Finishes a query of the form SELECT visit(COLUMNS). Over a million rows, that takes two thirds of
 * the time of fetching each column. The visitor may run other queries. */
void database_visit(struct database *database, sqlite3_stmt *query, database_visitor *visitor,
                    void *context);

/* Finishes a query, and returns the first column of its first row, or -1 if that is NULL. */
int64_t database_value(struct database *database, sqlite3_stmt *query);

#define database_run(database, ...) database_value(database, database_query(database, __VA_ARGS__))

/* A column that may be NULL, which is -1 or "". */
int64_t database_number(sqlite3_stmt *query, int column);
const char *database_text(sqlite3_stmt *query, int column);

/* The same for a visitor. */
static inline int64_t database_number_in(sqlite3_value *column)
{
    int64_t number = sqlite3_value_int64(column);

    return number || sqlite3_value_type(column) != SQLITE_NULL ? number : -1;
}

static inline const char *database_text_in(sqlite3_value *column)
{
    const unsigned char *text = sqlite3_value_text(column);

    return text ? (const char *)text : "";
}
