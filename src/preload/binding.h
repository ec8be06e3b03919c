/* Getting a grant for a program that knows nothing of AGA, at the moment that it starts CUDA. */
#pragma once

#include <stdbool.h>

/* False if the process is confined already, or has hidden every GPU from itself. */
bool binding_is_needed(void);

/* In a job that holds one GPU, undoes the program's changes to which GPUs it sees. */
void binding_restore(void);

/* Waits for a grant, which lasts as long as the process, and hides every other GPU. Prints why if
 * that fails, and ends the process if agarun's --max-wait passes. A job that swaps only learns its
 * assigned GPU here, and waits when it makes a context. */
int binding_acquire(void);

/* Waits for that very GPU, and holds it until the process ends. Hides no other. Returns -1 if the
 * broker refuses, as when the job holds another. */
int binding_keep(const char *uuid);
