/* The job tag: an empty mapping whose name shows, in /proc/PID/maps, which job and port a client
 * belongs to. `gpu_assigner kill` checks it before signalling a process.
 *
 * A liveness socket would not prove that, since any user can add any name to the list of
 * sockets. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* The first returns NULL on failure. The second accepts NULL. */
void *job_tag_create(unsigned port, uint64_t job);
void job_tag_remove(void *tag);

/* Only the process's owner can tell. */
bool job_tag_is_on(pid_t pid, unsigned port, uint64_t job);
