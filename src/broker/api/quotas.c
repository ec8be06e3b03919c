#include "broker/api/quotas.h"

#include <sys/resource.h>

#include "broker/api/access.h"
#include "common/clock.h"

#define JOB_CONNECTIONS_MAX 16384
#define COMMAND_CONNECTIONS 64 /* besides, so that a user at the limit can still kill jobs */
#define OWN_DESCRIPTORS 256    /* for GPUs, files, /proc, and administrators' commands */
#define UNAUTHENTICATED_MAX 64 /* over TCP, that have not shown the token yet */
#define UNREAD_MAX (16U << 20)

/* A user's credit of the broker's time grows by half of the time that passes. */
#define CREDIT_MAX_NS INT64_C(4000000000)
#define INQUIRY_FLOOR_NS (CREDIT_MAX_NS / 2) /* what inquiries must leave for the user's jobs */
#define DELAY_MS 200

struct quota {
    unsigned connections;
    size_t unread;
    int64_t credit;
    int64_t credited_at;
};

struct quotas {
    GHashTable *users;
    struct quota for_unauthenticated;
    GQueue unauthenticated; /* oldest first */
    unsigned for_all;       /* connections of jobs */
    unsigned for_each;
};

static unsigned raise_descriptors(void)
{
    struct rlimit limit = {1024, 1024};

    getrlimit(RLIMIT_NOFILE, &limit);
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0)
        limit.rlim_cur = limit.rlim_max;
    return (unsigned)CLAMP(limit.rlim_cur, 2 * (rlim_t)OWN_DESCRIPTORS, INT32_MAX);
}

void quotas_open(struct api *api)
{
    struct quotas *quotas = api->quotas = g_new0(struct quotas, 1);

    quotas->users = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    quotas->for_all = raise_descriptors() - OWN_DESCRIPTORS - COMMAND_CONNECTIONS;
    quotas->for_each = MIN(JOB_CONNECTIONS_MAX, quotas->for_all / 4 * 3);
}

void quotas_close(struct api *api)
{
    g_queue_clear(&api->quotas->unauthenticated);
    g_hash_table_destroy(api->quotas->users);
    g_free(api->quotas);
}

/* A quota outlasts its user's connections, or reconnecting would bring new credit. */
static struct quota *quota_of(struct quotas *quotas, uid_t uid)
{
    struct quota *quota = g_hash_table_lookup(quotas->users, GUINT_TO_POINTER(uid));

    if (!quota) {
        quota = g_new(struct quota, 1);
        *quota = (struct quota){.credit = CREDIT_MAX_NS, .credited_at = clock_ns()};
        g_hash_table_insert(quotas->users, GUINT_TO_POINTER(uid), quota);
    }
    return quota;
}

static void count(struct connection *connection, struct quota *quota)
{
    connection->quota = quota;
    connection->unread_by_user = &quota->unread;
    quota->connections++;
}

static int check_count(const struct connection *connection, unsigned spare, struct problem *problem)
{
    const struct quotas *quotas = connection->api->quotas;

    if (connection->quota->connections > quotas->for_each + spare)
        return problem_set(problem,
                           "one user's jobs may have %u connections to the broker, and this user's "
                           "have; let some end first",
                           quotas->for_each);
    if (connection->api->connections.length > quotas->for_all + spare &&
        !(spare && access_is_administrator(connection)))
        return problem_set(problem,
                           "the broker has all the %u connections that its limit on open files "
                           "allows; let some jobs end first",
                           quotas->for_all);
    return 0;
}

/* A real client sends its token at once, so the client that has been silent longest makes room. */
int quotas_admit(struct connection *connection, struct problem *problem)
{
    struct quotas *quotas = connection->api->quotas;

    if (connection->uid != CONNECTION_NO_UID) {
        count(connection, quota_of(quotas, connection->uid));
        return check_count(connection, COMMAND_CONNECTIONS, problem);
    }
    count(connection, &quotas->for_unauthenticated);
    g_queue_push_tail(&quotas->unauthenticated, connection);
    if (quotas->unauthenticated.length > UNAUTHENTICATED_MAX)
        connection_reject(g_queue_pop_head(&quotas->unauthenticated),
                          "too many clients have yet to show the token");
    return 0;
}

void quotas_release(struct connection *connection)
{
    struct quotas *quotas = connection->api->quotas;

    connection->quota->connections--;
    if (connection->quota == &quotas->for_unauthenticated)
        g_queue_remove(&quotas->unauthenticated, connection);
}

int quotas_greet(struct connection *connection, bool is_member, struct problem *problem)
{
    quotas_release(connection);
    count(connection, quota_of(connection->api->quotas, connection->uid));
    return check_count(connection, is_member ? 0 : COMMAND_CONNECTIONS, problem);
}

static int64_t credit_of(const struct connection *connection)
{
    struct quota *quota = connection->quota;
    int64_t now = clock_ns();

    quota->credit = MIN(CREDIT_MAX_NS, quota->credit + (now - quota->credited_at) / 2);
    quota->credited_at = now;
    return quota->credit;
}

int quotas_check_inquiry(const struct connection *connection, struct problem *problem)
{
    if (connection->quota->unread > UNREAD_MAX)
        return problem_set(
            problem,
            "this user's other clients have left over %s of answers unread; end or continue them",
            quantity_size(UNREAD_MAX).text);
    if (credit_of(connection) < INQUIRY_FLOOR_NS && !access_is_administrator(connection))
        return problem_set(
            problem,
            "this user's requests have been taking over half of the broker's time; ask less often");
    return 0;
}

void quotas_charge(const struct connection *connection, int64_t ns)
{
    /* A broker that was stopped in mid-request must not hold that against its client. */
    connection->quota->credit -= MIN(ns, INQUIRY_FLOOR_NS / 4);
}

int64_t quotas_delay(const struct connection *connection)
{
    if (connection->quota->credit > 0 || credit_of(connection) > 0)
        return 0;
    return access_is_administrator(connection) ? 0 : DELAY_MS;
}
