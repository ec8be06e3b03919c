/* What a client takes from a broker. Anyone can have bound a broker's name first, and the names of
 * GPUs and machines end up in users' environments, paths and scripts. */
#ifndef WIRE_VALIDATE_H
#define WIRE_VALIDATE_H

#include <stdbool.h>

#include "wire/message.h"

/* Whether its lists of GPUs are nothing else. common/simulation.h checks a machine's name. */
bool validate_gpu_lists(const struct wire_message *message);

#endif
