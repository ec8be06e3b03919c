/* gpu_assigner exits with the codes of sysexits.h, and with this one. */
#ifndef COMMON_EXIT_CODES_H
#define COMMON_EXIT_CODES_H

#include <sysexits.h>

#define EXIT_USAGE 2 /* a wrong command line; scripts expect 2, not EX_USAGE's 64 */

#endif
