/* Checking a launch, and making work of it for a graph. */
#pragma once

#include "driver/queue.h"

CUresult launch_prepare(const CUlaunchConfig *config, CUfunction function, void **parameters,
                        void **extra, struct work *work);
