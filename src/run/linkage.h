/* Whether a binary is linked with libaga. */
#ifndef RUN_LINKAGE_H
#define RUN_LINKAGE_H

#include <stdbool.h>

bool linkage_needs_libaga(const char *executable);

#endif
