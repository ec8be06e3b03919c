/* gpu_assigner exits with the codes of sysexits.h, and with this one. */
#pragma once

#include <sysexits.h>

#define EXIT_USAGE 2 /* a wrong command line; scripts expect 2, not EX_USAGE's 64 */
