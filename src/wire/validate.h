/* Checks what a client receives from a broker. Anyone could be listening under a broker's name, and
 * the names of GPUs and machines end up in users' environments, paths and scripts. */
#pragma once

#include <stdbool.h>

#include "wire/message.h"

/* Whether the lists of GPUs are well formed. common/simulation.h checks a machine's name. */
bool validate_gpu_lists(const struct wire_message *message);
