/* Priorities, as users write them. */
#pragma once

#include "common/options.h"
#include "wire/message.h"

option_parser priority_parse; /* enum wire_priority */

const char *priority_name(enum wire_priority priority);
