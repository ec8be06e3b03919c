/* The failure of a function that the simulator lacks. */
#pragma once

/* Names the function on standard error, and returns cudaErrorNotSupported. */
int report_unsupported(const char *function);
