/* Offers that another job wants, and jobs on the CPU that do not answer.
 *
 * Offering a GPU to one silent job after another would delay the jobs behind them each time. So
 * when an offer is not taken at once, all other jobs on the CPU are pinged together. Jobs that have
 * not answered when the offer lapses are unresponsive, and rank last until they answer. */
#pragma once

#include "sched/state.h"

/* The job has just joined the queue. */
void offers_reset(struct ticket *ticket);

/* The job has answered a ping, after it had not looked for `gap` milliseconds. */
void offers_note_pong(const struct sched *sched, struct ticket *ticket, int64_t gap);

/* The job has just been offered its GPUs. */
void offers_begin(struct ticket *ticket);

/* Marks jobs as unresponsive if their pings have gone unanswered. */
void offers_expire_pings(struct sched *sched);

/* Brings an offer up to date. Returns true if it has lapsed, and the caller must then put the job
 * back in the queue. */
bool offers_review(struct sched *sched, struct ticket *ticket);

int64_t offers_deadline(const struct sched *sched);
