/* Telling a job to end. Its keeper sends the signals, with its owner's rights. */
#ifndef BROKER_JOBS_OUTCOME_H
#define BROKER_JOBS_OUTCOME_H

#include "broker/jobs/jobs.h"

/* `words` are for the job's standard error. Returns whether any launcher of it could be told. */
bool outcome_end_job(struct jobs *jobs, struct job *job, enum wire_ending why, const char *words);

/* For a member that may have been absent when its job was told. */
void outcome_repeat_ending(const struct member *member);

#endif
