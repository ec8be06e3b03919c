/* Which jobs a user means by a pattern, such as `wait --name 'sweep-*'`.
 *
 * Ended jobs count, or a sweep's early failures would be missed. An earlier sweep's jobs must not
 * count. So ended jobs stop matching when a new sweep begins: when a matching job starts over a
 * minute after all earlier ones ended, or after the owner waited for them. */
#pragma once

#include "broker/api/rpc/rpc.h"

/* Returns an array of the user's jobs' ids, in order. `pattern` is as for fnmatch(). */
json_t *matches_find(const struct api *api, uid_t uid, const char *pattern);
