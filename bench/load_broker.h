/* A broker of the load benchmark's own, with one simulated GPU, and what it takes of the host. */
#pragma once

#include <sys/types.h>

#define BROKER_CORES 64

/* Brokers keep their state in folders below this one. */
void broker_prepare(const char *folder);

/* The first has an empty state; the second kills it, and starts another in its place. */
pid_t broker_start(void);
pid_t broker_replace(pid_t broker);
void broker_stop(void);

/* Runs a command that must succeed, with no output. Returns its milliseconds of CPU. */
double run_quietly(char *const *words);

double cpu_ms_of(pid_t pid);
/* `field` is one of /proc/PID/status, such as "VmHWM:". */
double mib_of(pid_t pid, const char *field);
int descriptors_of(pid_t pid);
pid_t probe_of(pid_t broker);
