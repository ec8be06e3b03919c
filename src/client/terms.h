/* What agarun was told of a job, as the job's processes read it from their environment. */
#ifndef CLIENT_TERMS_H
#define CLIENT_TERMS_H

#include "common/demand.h"

struct terms {
    struct demand demand;
    int64_t max_wait_ms; /* -1 for no limit */
    bool quiet;
};

struct terms terms_from_agarun(void);

#endif
