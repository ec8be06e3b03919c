#include "client/terms.h"

#include <stdlib.h>

#include "common/variables.h"
#include "gpu/assumptions.h"

static uint64_t number(const char *variable, uint64_t otherwise)
{
    const char *text = variables_get(variable);

    return text ? strtoull(text, NULL, 10) : otherwise;
}

struct terms terms_from_agarun(void)
{
    bool in_job = !variables_get(VAR_DISABLED);
    struct terms terms = {
        .demand = {number(VAR_JOB_GPUS, 0), number(VAR_JOB_MEMORY, 0)},
        .max_wait_ms = (int64_t)number(VAR_JOB_MAX_WAIT, UINT64_MAX),
        .quiet = number(VAR_JOB_QUIET, 0),
        .swap = in_job && number(VAR_JOB_SWAP, 0),
        .mps = number(VAR_JOB_MPS, 0),
        .automatic = in_job && number(VAR_JOB_AUTO, 0),
    };

    terms.capped = in_job && variables_get(VAR_JOB_LEDGER) && demand_is_share(terms.demand);
    return terms;
}

uint64_t terms_cap(const struct terms *terms, uint64_t card)
{
    uint64_t share = demand_memory(terms->demand, card - assumed_reserve(card));

    return terms->capped && share < card ? share : card;
}
