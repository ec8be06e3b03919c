/* The processes of a job that `kill` must signal itself, with its caller's rights.
 *
 * Anyone can listen on a port that has no broker, so the broker's word is not enough: a process
 * that it names counts only if it is the owner's and shows itself to be of this job. Those
 * below it follow. Each is known by its pid and start time, and stays known once it is orphaned. */
#ifndef ADMIN_TARGETS_H
#define ADMIN_TARGETS_H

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

/* Whether the process that ought to end the job is there, and not stopped. `job` is the broker's
 * answer, here and below. */
bool targets_has_keeper(const json_t *job);

/* Forgets those that have ended, and takes in new ones. `job` is NULL once it has ended. */
void targets_gather(struct targets *targets, const json_t *job, GHashTable *children);

/* agarun and its keeper report how the program ended, so they are only woken, unless `all`. */
void targets_signal(struct targets *targets, int number, bool all);

bool targets_remain(const struct targets *targets);

/* The pids, with spaces, of those that live and could not be signalled. The caller frees it. */
char *targets_out_of_reach(const struct targets *targets);

#endif
