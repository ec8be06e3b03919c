/* The ways in which users name GPUs. */
#pragma once

#include "gpu/survey.h"

/* A list of nvidia-smi indices, UUIDs (or their beginnings) and parts of model names. A card
 * that is split stands for its MIG instances, and CARD:SLOT for one of them. An entry that names no
 * GPU is an error. */
int selection_by_list(const struct survey *machine, const char *list, gpu_set *gpus,
                      struct problem *problem);

/* The same, but keeps only `managed` GPUs, and fails if none is left. */
int selection_among(const struct survey *machine, const char *list, gpu_set managed, gpu_set *gpus,
                    struct problem *problem);

/* A value of CUDA_VISIBLE_DEVICES, with indices in PCI order. As for CUDA, an entry that names no
 * GPU ends the list. */
gpu_set selection_by_mask(const struct survey *machine, const char *mask);

/* The same, for a process that can open only the GPUs in `seen` and numbers only those. */
gpu_set selection_by_mask_among(const struct survey *machine, const char *mask, gpu_set seen);

/* The GPUs in a list of whole UUIDs that the machine still has. */
gpu_set selection_by_uuids(const struct survey *machine, const char *list);
