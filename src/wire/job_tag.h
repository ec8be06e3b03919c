/* A client's own word, in /proc/PID/maps, on which job it acts for and on which port.
 *
 * It is an empty mapping with a name. A presence would not do, since any user can put a line of
 * their choosing in the list of sockets. */
#ifndef WIRE_JOB_TAG_H
#define WIRE_JOB_TAG_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Returns NULL if it cannot. The second accepts that. */
void *job_tag_create(unsigned port, uint64_t job);
void job_tag_remove(void *tag);

/* Only the process's owner can tell. */
bool job_tag_is_on(pid_t pid, unsigned port, uint64_t job);

#endif
