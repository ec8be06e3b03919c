/* What agarun was told of a job, as the job's processes read it from their environment. */
#pragma once

#include "common/demand.h"

struct terms {
    struct demand demand;
    int64_t max_wait_ms; /* -1 for no limit */
    bool quiet;
    bool capped; /* the demand is a share, and is enforced */
    bool swap;
    bool mps;
    bool automatic; /* --gpus auto */
};

struct terms terms_from_agarun(void);

/* How much of a card of this size the job may use. */
uint64_t terms_cap(const struct terms *terms, uint64_t card);
