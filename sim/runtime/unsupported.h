/* The failure of a function that the simulator lacks. */
#ifndef SIM_RUNTIME_UNSUPPORTED_H
#define SIM_RUNTIME_UNSUPPORTED_H

/* Names the function on standard error, and returns cudaErrorNotSupported. */
int report_unsupported(const char *function);

#endif
