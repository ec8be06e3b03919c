#include "broker/jobs/outcome.h"

#include <inttypes.h>

#include "broker/base/log.h"

bool outcome_end_job(struct jobs *jobs, struct job *job, enum wire_ending why, const char *words)
{
    struct wire_message command = {.type = WIRE_END, .ending = why, .text = words};
    const struct member *member;
    bool told = false;

    log_line(LOG_EVENT, "job %" PRIu64 " is told to end: %s", job->id, words);
    job->outcome.ending = why;
    QUEUE_FOREACH (member, &job->members) {
        if (member->launcher && member->connection) {
            connection_send(member->connection, &command);
            told = true;
            /* Any other is below its keeper. */
            if (member->id == job->spec.leader)
                break;
        }
    }
    jobs_touch(jobs, job);
    return told;
}

void outcome_repeat_ending(const struct member *member)
{
    enum wire_ending why = member->job->outcome.ending;

    if (why && member->launcher && member->returned)
        connection_send(
            member->connection,
            &(struct wire_message){.type = WIRE_END,
                                   .ending = why,
                                   .text = "the job was told to end before the broker restarted"});
}
