/* The processes of a job that `kill` must signal itself, with its caller's rights.
 *
 * Anyone can listen on a port that has no broker, so the broker's list is not trusted. A listed
 * process counts only if the job's owner runs it, and it shows that it belongs to this job. Its
 * descendants count too. Each is known by its pid and start time, even after it is orphaned. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct targets;

/* Every process of the machine, by its parent; one such list serves many jobs. */
GHashTable *targets_list_children(void);

struct targets *targets_new(uid_t owner, unsigned port, uint64_t job);
void targets_free(struct targets *targets);

/* Whether the job's keeper is running and not stopped. `job` is the broker's answer, here and
 * below. */
bool targets_has_keeper(const json_t *job);

/* Forgets processes that have ended, and adds new ones. `job` is NULL once the job has ended. */
void targets_gather(struct targets *targets, const json_t *job, GHashTable *children);

/* Unless `all` is set, agarun and its keeper get only SIGCONT, so that they can report the exit. */
void targets_signal(struct targets *targets, int number, bool all);

bool targets_remain(const struct targets *targets);

/* The pids, with spaces, of those that live and could not be signalled. The caller frees it. */
char *targets_out_of_reach(const struct targets *targets);
