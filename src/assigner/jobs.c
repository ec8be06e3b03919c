#include "assigner/jobs.h"

#include <assert.h>
#include <inttypes.h>
#include <sys/random.h>

#include "assigner/log.h"
#include "common/clock.h"

void jobs_init(struct jobs *jobs)
{
    *jobs = (struct jobs){
        .by_id = g_hash_table_new(g_int64_hash, g_int64_equal),
        .by_key = g_hash_table_new(g_int64_hash, g_int64_equal),
    };
}

static void job_free(struct jobs *jobs, struct job *job)
{
    struct member *member;

    QUEUE_FOREACH (member, &job->members)
        g_free(member);
    g_queue_unlink(&jobs->all, &job->link);
    g_hash_table_remove(jobs->by_id, &job->id);
    g_hash_table_remove(jobs->by_key, &job->key);
    g_free(job->name);
    g_free(job);
}

void jobs_clear(struct jobs *jobs)
{
    struct job *job;

    QUEUE_FOREACH (job, &jobs->all)
        job_free(jobs, job);
    g_hash_table_destroy(jobs->by_id);
    g_hash_table_destroy(jobs->by_key);
}

struct job *jobs_find(const struct jobs *jobs, uint64_t id)
{
    return g_hash_table_lookup(jobs->by_id, &id);
}

/* Random, so that a key left in some old shell's environment never names a later job. */
static uint64_t new_key(const struct jobs *jobs)
{
    uint64_t key = 0;

    while (!key || g_hash_table_contains(jobs->by_key, &key)) {
        if (getrandom(&key, sizeof key, 0) < 0)
            g_error("the kernel gives no random numbers");
    }
    return key;
}

static struct job *job_new(struct jobs *jobs, uid_t uid, const char *name)
{
    struct job *job = g_new0(struct job, 1);

    job->id = ++jobs->last_job;
    job->key = new_key(jobs);
    job->uid = uid;
    job->name = g_utf8_make_valid(name, -1);
    job->changed_at = clock_ns();
    job->link.data = job;
    g_queue_push_tail_link(&jobs->all, &job->link);
    g_hash_table_insert(jobs->by_id, &job->id, job);
    g_hash_table_insert(jobs->by_key, &job->key, job);
    log_line(LOG_EVENT, "job %" PRIu64 " of uid %d begins: %s", job->id, (int)uid, job->name);
    return job;
}

/* A process that pins a GPU with its context, and opens a new handle, must not queue behind
 * itself. */
static struct job *job_being_left_by(const struct jobs *jobs, struct process_id peer)
{
    const struct member *member;

    QUEUE_FOREACH (member, &jobs->leaving) {
        if (peer.pid && member->peer.pid == peer.pid && member->peer.started == peer.started)
            return member->job;
    }
    return NULL;
}

struct member *jobs_admit(struct jobs *jobs, struct connection *connection, uint64_t key,
                          const char *name)
{
    struct member *member = g_new0(struct member, 1);
    struct job *job = g_hash_table_lookup(jobs->by_key, &key);

    member->id = ++jobs->last_member;
    member->connection = connection;
    member->peer = process_identify(connection->pid);
    member->job_link.data = member->leaving_link.data = member;
    if (!job)
        job = job_being_left_by(jobs, member->peer);
    /* Root may join anyone's, so that `sudo -E agarun` inside a job does not wait for that job. */
    if (!job || (job->uid != connection->uid && connection->uid != 0))
        job = job_new(jobs, connection->uid, name);
    member->job = job;
    g_queue_push_tail_link(&job->members, &member->job_link);
    return member;
}

void jobs_dismiss(struct jobs *jobs, struct member *member)
{
    struct job *job = member->job;

    assert(member->state == MEMBER_IDLE);
    g_queue_unlink(&job->members, &member->job_link);
    g_free(member);
    if (job->members.length)
        return;
    log_line(LOG_EVENT, "job %" PRIu64 " ends", job->id);
    job_free(jobs, job);
}

void jobs_set_state(struct jobs *jobs, struct member *member, enum member_state state)
{
    if (member->state == MEMBER_LEAVING)
        g_queue_unlink(&jobs->leaving, &member->leaving_link);
    if (state == MEMBER_LEAVING)
        g_queue_push_tail_link(&jobs->leaving, &member->leaving_link);
    member->state = state;
}

struct member *job_member(const struct job *job, enum member_state state)
{
    struct member *member;

    QUEUE_FOREACH (member, &job->members) {
        if (member->state == state)
            return member;
    }
    return NULL;
}
