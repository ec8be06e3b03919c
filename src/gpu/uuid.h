/* NVML begins a UUID with "GPU-" or, for a MIG instance, "MIG-". CUDA gives only the bytes, which
 * AGA always prefixes with "GPU-". So only the digits of two UUIDs can be compared. */
#pragma once

#include <stdbool.h>
#include <strings.h>

#define UUID_PREFIX_LENGTH 4

static inline bool uuid_is_instance(const char *text)
{
    return strncasecmp(text, "MIG-", UUID_PREFIX_LENGTH) == 0;
}

static inline bool uuid_has_prefix(const char *text)
{
    return strncasecmp(text, "GPU-", UUID_PREFIX_LENGTH) == 0 || uuid_is_instance(text);
}

static inline const char *uuid_digits(const char *text)
{
    return uuid_has_prefix(text) ? text + UUID_PREFIX_LENGTH : text;
}

static inline bool uuid_equal(const char *a, const char *b)
{
    return strcasecmp(uuid_digits(a), uuid_digits(b)) == 0;
}
