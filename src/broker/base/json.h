/* Values that need care on their way into JSON. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

/* Paths, commands and the driver's words need not be UTF-8, and JSON must. */
json_t *to_json_text(const char *text);

/* Null for a client over TCP. */
json_t *to_json_uid(uid_t uid);
