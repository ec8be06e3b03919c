/* The ledger, in which the processes of a job record how much memory each has on each GPU.
 *
 * It is a file that the job's keeper holds open. A process writes only its own lines, each with one
 * store, and holds a file lock on each until it ends. So no process can block another, or leave a
 * charge behind. A process that cannot reach the file counts only itself. */
#pragma once

#include <stdint.h>

void ledger_post(const char *uuid, uint64_t bytes);

/* The sum over the job's living processes. */
uint64_t ledger_total(const char *uuid);
