/* How libaga and the interposer find each other in one process. */
#pragma once

#include <stdbool.h>

/* Whether an open handle holds this GPU. "" means any GPU, and NULL asks only whether a handle is
 * open. */
typedef bool gate_holder_test(const char *uuid);

/* The interposer exports this, and libaga calls it if it is there. */
void aga_gate_register(gate_holder_test *holder_test);
