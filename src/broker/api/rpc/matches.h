/* Which jobs a user means by a pattern, such as `wait --name 'sweep-*'`.
 *
 * Jobs that have ended count, or a sweep's early failures would be missed; but an earlier sweep's
 * must not. So those that have ended drop out when a new round begins: with a job that comes over a
 * minute after all before it had ended, or after their owner had waited for them. */
#ifndef BROKER_API_RPC_MATCHES_H
#define BROKER_API_RPC_MATCHES_H

#include "broker/api/rpc/rpc.h"

/* Returns an array of the user's jobs' ids, in order. `pattern` is as for fnmatch(). */
json_t *matches_find(const struct api *api, uid_t uid, const char *pattern);

#endif
