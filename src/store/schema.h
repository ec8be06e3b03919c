/* The database's tables and their version. docs/internals/formats.md describes them. */
#pragma once

#include "store/database.h"

#define SCHEMA_VERSION 1

/* Returns whether the tables are there. Fails for a file that is newer, or another program's. */
bool schema_check(struct database *database);

/* Reads the whole file, and fails if it is damaged. */
void schema_check_pages(struct database *database);

/* Checks the file, makes the tables if it is empty, and sets the connection up for writing. */
void schema_prepare(struct database *database);
