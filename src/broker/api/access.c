#include "broker/api/access.h"

#include <inttypes.h>

bool access_is_administrator(const struct connection *connection)
{
    return policy_is_administrator(connection->api->policy, connection->uid);
}

static const char *remedy(const struct connection *connection)
{
    return connection->uid == CONNECTION_NO_UID
               ? ", and not over TCP; log in to the broker's machine"
               : "; ask one of them, or root";
}

int access_check_administrator(const struct connection *connection, const char *action,
                               struct problem *problem)
{
    if (access_is_administrator(connection))
        return 0;
    return problem_set(problem, "only the broker's administrators may %s%s", action,
                       remedy(connection));
}

bool access_speaks_for(const struct connection *connection, uid_t owner)
{
    return connection->uid != CONNECTION_NO_UID &&
           (connection->uid == owner || access_is_administrator(connection));
}

int access_check_owner(const struct connection *connection, const struct job *job,
                       const char *action, struct problem *problem)
{
    if (access_speaks_for(connection, job->spec.uid))
        return 0;
    return problem_set(problem,
                       "only the owner of job %" PRIu64 " and the broker's administrators may %s%s",
                       job->id, action, remedy(connection));
}
