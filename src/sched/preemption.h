/* The rules for when a queued job may take a holder's place. No rule ever holds both ways between
 * two jobs, so equal jobs never trade places. */
#pragma once

#include "sched/state.h"

/* Returns false if the job has no right to the holder's place. */
bool preemption_allowed(const struct sched *sched, const struct ticket *ticket,
                        const struct ticket *holder, enum sched_reason *reason);

/* The job's speed-up, or LEARN_USUAL_SPEED_UP if that is unknown. */
double preemption_speed_up(const struct ticket *ticket);
bool preemption_gains_more(const struct ticket *ticket, const struct ticket *other);
