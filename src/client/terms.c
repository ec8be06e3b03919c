#include "client/terms.h"

#include <stdlib.h>

#include "common/variables.h"

static uint64_t number(const char *variable, uint64_t otherwise)
{
    const char *text = variables_get(variable);

    return text ? strtoull(text, NULL, 10) : otherwise;
}

struct terms terms_from_agarun(void)
{
    return (struct terms){
        .demand = {number(VAR_JOB_GPUS, 0), number(VAR_JOB_MEMORY, 0)},
        .max_wait_ms = (int64_t)number(VAR_JOB_MAX_WAIT, UINT64_MAX),
        .quiet = number(VAR_JOB_QUIET, 0),
    };
}
