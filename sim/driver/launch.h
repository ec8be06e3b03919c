/* Checking a launch, and making work of it for a graph. */
#ifndef SIM_DRIVER_LAUNCH_H
#define SIM_DRIVER_LAUNCH_H

#include "driver/queue.h"

CUresult launch_prepare(const CUlaunchConfig *config, CUfunction function, void **parameters,
                        void **extra, struct work *work);

#endif
