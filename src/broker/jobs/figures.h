/* Passes what programs report about themselves to the scheduler. */
#ifndef BROKER_JOBS_FIGURES_H
#define BROKER_JOBS_FIGURES_H

#include "broker/jobs/jobs.h"

void figures_note(struct jobs *jobs, struct member *member, const struct wire_message *figures);

#endif
