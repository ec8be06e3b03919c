/* A job's use of MPS: its connection to the supervisor of its GPUs' instance. */
#pragma once

#include "client/session.h"
#include "run/mps_supervisor.h"
#include "run/settings.h"

struct mps_job {
    int fd; /* to the supervisor; -1 in a job without MPS */
};

/* Refuses, before the job queues, what would fail once it had its GPUs. */
int mps_job_check(const struct session *session, struct problem *problem);

/* For a job that has its GPUs: joins or starts the instance, and sets the environment for it.
 * `arguments` are all of agarun's own. */
int mps_job_join(struct mps_job *job, const struct session *session,
                 const struct run_settings *settings, char **arguments, struct problem *problem);

/* For any other job: drops what an enclosing or dead job has left in the environment. */
void mps_job_forget(void);

/* Called by the keeper. The instance then lasts as long as the program, even if agarun and the
 * keeper are killed. */
void mps_job_started(const struct mps_job *job, pid_t program);

/* Leaves the instance, on behalf of both the keeper and agarun. */
void mps_job_leave(const struct mps_job *job);

/* Leaves, and waits a few seconds if that ends the instance. A script's next command may need the
 * GPU without MPS, and a batch system kills any process that is left. */
void mps_job_await_end(const struct mps_job *job);

/* Prints the supervisor's news, without waiting. Returns false if the connection has ended. */
bool mps_job_handle_news(const struct mps_job *job);
