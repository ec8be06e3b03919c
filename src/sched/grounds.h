/* When a queued job is entitled to a holder's place. No ground ever holds both ways between two
 * jobs, so equal jobs never trade places. */
#ifndef SCHED_GROUNDS_H
#define SCHED_GROUNDS_H

#include "sched/state.h"

/* Returns false if the job has no right to the holder's place. */
bool grounds_for(const struct sched *sched, const struct ticket *ticket,
                 const struct ticket *holder, enum sched_reason *reason);

/* The job's speed-up, or the usual one. */
double grounds_worth(const struct ticket *ticket);
bool grounds_gains_more(const struct ticket *ticket, const struct ticket *other);

#endif
