#include "broker/gpus/gauges.h"

void gauge_record(struct gauge *gauge, const struct survey_gpu *gpu)
{
    gauge->memory_used = gpu->memory_used;
    gauge->ring[gauge->samples++ % GAUGE_HISTORY] = (int16_t)gpu->utilisation;
}

int gauge_utilisation(const struct gauge *gauge, unsigned age)
{
    if (age >= gauge_depth(gauge))
        return SURVEY_UNKNOWN;
    return gauge->ring[(gauge->samples - 1 - age) % GAUGE_HISTORY];
}

unsigned gauge_depth(const struct gauge *gauge)
{
    return gauge->samples < GAUGE_HISTORY ? (unsigned)gauge->samples : GAUGE_HISTORY;
}
