/* Reviews of who holds the GPUs: finds holders that should move off, and for whom.
 *
 * A review looks at a bounded number of queued jobs, new jobs first and the rest in rotation.
 * Reviews are a second apart after any event about a job, and rarer while nothing happens. */
#pragma once

#include "sched/state.h"

/* A job has come, gone or reported. `ticket` may be NULL. */
void displace_note_news(struct sched *sched, struct ticket *ticket);

/* Call the first when a job is granted its GPUs, and the second when it leaves or is pinned. */
void displace_note_grant(struct sched *sched, struct ticket *ticket);
void displace_exempt(struct sched *sched, struct ticket *ticket);

int64_t displace_deadline(const struct sched *sched);
/* Does nothing before displace_deadline(). */
void displace_review(struct sched *sched);
