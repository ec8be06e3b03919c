/* cmocka, with the headers that it wants first, and a short way to write a test. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/array.h"

#define TEST(name) static void name(void **state __attribute__((unused)))

/* A seeded xorshift, the same on every libc. */
static inline unsigned random_below(uint64_t *seed, unsigned bound)
{
    *seed ^= *seed << 13;
    *seed ^= *seed >> 7;
    *seed ^= *seed << 17;
    return (unsigned)((*seed >> 11) % bound);
}
