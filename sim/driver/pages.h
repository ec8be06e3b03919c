/*
 * The host pages that stand for a GPU's.
 *
 * They are private and anonymous for as long as possible, since such pages need no descriptor, and
 * go into a file once they must be in two places. Pages cost nothing until they are written.
 */
#pragma once

#include "driver/driver.h"

#define GRANULE ((size_t)2 << 20)

/* How many threads are moving bytes without the mutex. */
extern atomic_uint pages_movers;

static inline size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

size_t pages_size(void);

/* Returns addresses that fault, aligned to a granule, or NULL. */
char *pages_reserve(size_t size);

/* These replace what is at `at`: by nothing, by new pages, by a file's, or by those at `from`. */
CUresult pages_forbid(char *at, size_t size);
CUresult pages_renew(char *at, size_t size);
CUresult pages_attach(char *at, size_t size, int file, int protection);
CUresult pages_move(char *at, size_t size, char *from); /* which is left with new pages */

/*
 * A page's first use costs several times a copy of it, and far more on some virtual machines.
 * So written pages that are no longer wanted are kept, and supplied before new ones.
 */
void pages_keep_spare(char *at, size_t size);
CUresult pages_supply(char *at, size_t size);

/* Puts the pages, or zeros if `at` is NULL, in a new file. They stay at their address. */
CUresult pages_share(char *at, size_t size, int *file);
