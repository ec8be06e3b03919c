/* What the fuzz targets share. A property that does not hold fails an assertion. */
#pragma once

#include <assert.h>
#include <glib.h>
#include <stdint.h>
#include <string.h>

#include "common/problem.h"
#include "common/text.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The input up to its first zero, for g_free(). */
static inline char *fuzz_text(const uint8_t *data, size_t size)
{
    return g_strndup((const char *)data, size);
}

/* For a parser's result. Every refusal must be explained, in one line that is safe to print. */
static inline bool fuzz_accepted(int result, struct problem *problem)
{
    assert(result == 0 || result == -1);
    if (result == 0)
        return true;
    assert(*problem->text);
    for (const char *at = problem->text; *at; at += text_printable(at))
        assert(text_printable(at));
    *problem->text = '\0';
    return false;
}
