/* This process as a client of MPS. All of it is harmless in a process that is none. */
#ifndef SIM_DRIVER_MPS_H
#define SIM_DRIVER_MPS_H

#include "driver/driver.h"

/*
 * For cuInit, once `gpus` and `*count` say what the process would see by itself. If a daemon
 * answers, they are replaced. If none does, that is no error.
 */
CUresult mps_attach(uint64_t ticket, unsigned *gpus, int *count);

bool mps_is_client(void);
int mps_multiprocessors(int all);

/* The limit on the device's memory, or 0. */
uint64_t mps_memory_limit(CUdevice ordinal);

/* What has befallen the client for good, or CUDA_SUCCESS. */
CUresult mps_fault(void);

/* These tell the server what a sudden death would leave behind. */
void mps_note_context(CUdevice ordinal);
void mps_note_kernels(int change);

#endif
