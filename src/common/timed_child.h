/* Work on a home directory, which may be on a file server that never answers. */
#ifndef COMMON_TIMED_CHILD_H
#define COMMON_TIMED_CHILD_H

#include <stddef.h>

/* Runs `work` in a child that holds none of the caller's descriptors, and copies the `size` bytes
 * (at most a pipe's worth) of `state` back. Returns -1 if that takes over `timeout_ms`; the child
 * is then left to finish when it can. */
int timed_child_run(void (*work)(void *state), void *state, size_t size, int timeout_ms);

/* Makes this process such a child, for one that has nothing else left to do. */
void timed_child_become(int keep);

#endif
