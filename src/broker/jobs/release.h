/* A member's part in a grant ends only when its processes have let go of the GPUs, which the
 * driver may finish well after they have ended. */
#pragma once

#include "broker/jobs/jobs.h"

void release_open(struct jobs *jobs);
void release_close(struct jobs *jobs);

/* For lifecycle.c, when a member has become MEMBER_RELEASING. */
void release_begin(struct jobs *jobs, struct member *member);

/* Clears the members whose processes have let go, by a survey of `gpus` begun at `asked_at`. */
void release_review(struct jobs *jobs, gpu_set gpus, int64_t asked_at);
