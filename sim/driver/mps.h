/* This process as a client of MPS. These calls do nothing in a process that is not a client. */
#pragma once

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

/* The client's permanent fault, or CUDA_SUCCESS. */
CUresult mps_fault(void);

/* These tell the server what the client would leave behind if it were killed. */
void mps_note_context(CUdevice ordinal);
void mps_note_kernels(int change);
