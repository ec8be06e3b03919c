/* How busy and how full a GPU is, and how busy it has lately been. */
#pragma once

#include "gpu/survey.h"

#define GAUGE_HISTORY 120 /* samples, which are a second apart */

struct gauge {
    uint64_t memory_used;
    uint64_t samples; /* ever taken */
    int16_t ring[GAUGE_HISTORY];
};

void gauge_record(struct gauge *gauge, const struct survey_gpu *gpu);

/* The utilisation `age` samples before the latest, in percent; or SURVEY_UNKNOWN. */
int gauge_utilisation(const struct gauge *gauge, unsigned age);

/* How many samples are remembered. */
unsigned gauge_depth(const struct gauge *gauge);
