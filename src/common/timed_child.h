/* Runs work in a child, with a timeout. Use it for home directories, whose server may hang. */
#pragma once

#include <stddef.h>

/* Runs `work` in a child that holds none of the caller's descriptors, and copies the `size` bytes
 * (at most a pipe's worth) of `state` back. Returns -1 if that takes over `timeout_ms`; the child
 * is then left to finish when it can. */
int timed_child_run(void (*work)(void *state), void *state, size_t size, int timeout_ms);

/* Makes the calling process behave like that child: closes all descriptors but `keep`, and sets an
 * alarm that ends the process. */
void timed_child_become(int keep);
