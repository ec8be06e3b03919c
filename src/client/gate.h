/* How libaga and the interposer find each other in one process. */
#ifndef CLIENT_GATE_H
#define CLIENT_GATE_H

#include <stdbool.h>

/* Whether an open handle holds this GPU, or for "" any. For NULL, whether there is an open handle
 * at all. */
typedef bool gate_witness(const char *uuid);

/* The interposer exports this, and libaga calls it if it is there. */
void aga_gate_register(gate_witness *witness);

#endif
