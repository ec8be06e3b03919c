#include "broker/jobs/run_time.h"

#include "common/clock.h"

/* A program reconnects only at its next call of libaga, which may be a long step away. */
static bool was_saved_in_queue(const struct job *job)
{
    return job->lifecycle.has_asked &&
           (job->lifecycle.saved_phase == PHASE_WAITING ||
            job->lifecycle.saved_phase == PHASE_CPU) &&
           job_has_absent_member(job);
}

static bool is_kept_from_gpu(const struct job *job)
{
    if (job_member(job, MEMBER_WAITING))
        return true;
    if (job_member(job, MEMBER_HOLDING) || job_member(job, MEMBER_RELEASING))
        return false;
    return job_member(job, MEMBER_STANDBY) || was_saved_in_queue(job);
}

static int64_t time_run(const struct job *job)
{
    return job->run_time.ran_ms + (job->run_time.counted_at && !job->run_time.paused
                                       ? clock_ms() - job->run_time.counted_at
                                       : 0);
}

void run_time_start(struct member *launcher)
{
    struct job *job = launcher->job;

    launcher->started = true;
    launcher->told_paused = false;
    if (job->spec.limit_ms && !job->run_time.counted_at)
        job->run_time.counted_at = clock_ms();
}

static void tell_keepers(const struct job *job)
{
    struct member *member;

    QUEUE_FOREACH (member, &job->members) {
        if (!member->timed || !member->connection || !member->started ||
            member->told_paused == job->run_time.paused)
            continue;
        member->told_paused = job->run_time.paused;
        connection_send(member->connection, &(struct wire_message){.type = WIRE_TIME_LEFT,
                                                                   .paused = job->run_time.paused});
    }
}

void run_time_update(struct job *job)
{
    bool paused = is_kept_from_gpu(job);

    if (paused != job->run_time.paused && job->run_time.counted_at) {
        job->run_time.ran_ms = time_run(job);
        job->run_time.counted_at = clock_ms();
    }
    job->run_time.paused = paused;
    tell_keepers(job);
}

int64_t run_time_left(const struct job *job)
{
    return job->spec.limit_ms ? MAX(job->spec.limit_ms - time_run(job), 1) : 0;
}
