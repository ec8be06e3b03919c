/* Passes what programs report about themselves to the scheduler. */
#pragma once

#include "broker/jobs/jobs.h"

void figures_note(struct jobs *jobs, struct member *member, const struct wire_message *figures);
