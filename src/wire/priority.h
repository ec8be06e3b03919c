/* Priorities, as users write them. */
#ifndef WIRE_PRIORITY_H
#define WIRE_PRIORITY_H

#include "common/options.h"
#include "wire/message.h"

option_parser priority_parse; /* enum wire_priority */

const char *priority_name(enum wire_priority priority);

#endif
