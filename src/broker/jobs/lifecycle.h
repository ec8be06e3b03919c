/* The only code that changes the state of a job or of a member.
 *
 * Each event is a pure transition from states.h, followed by actions that are safe to repeat: bring
 * the job's ticket in line with its members, tell the keepers of a pause, and tell the observer,
 * which saves and accounts for the job. docs/internals/lifecycle.md has the whole picture. */
#pragma once

#include "broker/jobs/jobs.h"

/* These two return false, and change nothing, if the event is impossible in the current state. */
bool lifecycle_post(struct jobs *jobs, struct job *job, enum job_event event);

/* If the event leaves a member idle whose connection has closed, this frees the member. A job ends,
 * and is freed, when its last member is. */
bool lifecycle_post_member(struct jobs *jobs, struct member *member, enum member_event event);

/* Call this after any other change to a job. It posts the event that the members now add up to. */
void lifecycle_update(struct jobs *jobs, struct job *job);

/* The job has asked for a GPU. */
void lifecycle_note_request(struct job *job);

/* The job runs without a GPU, and will not get one. */
void lifecycle_keep_on_cpu(struct job *job);

/* A process whose context keeps a GPU must not queue behind itself with a second handle. So if the
 * member is idle and alone in its job, it moves to any job that its process is still releasing. */
void lifecycle_rejoin(struct jobs *jobs, struct member *member);
