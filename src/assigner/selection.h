/* The ways in which users name GPUs. */
#ifndef ASSIGNER_SELECTION_H
#define ASSIGNER_SELECTION_H

#include "gpu/survey.h"

/* A list of nvidia-smi indices, UUIDs (or their beginnings) and parts of model names. An entry
 * that names no GPU is an error. */
int selection_by_list(const struct survey *machine, const char *list, gpu_set *gpus,
                      struct problem *problem);

/* A value of CUDA_VISIBLE_DEVICES, with indices in PCI order. As for CUDA, an entry that names no
 * GPU ends the list. */
gpu_set selection_by_mask(const struct survey *machine, const char *mask);

#endif
