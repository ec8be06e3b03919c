/* A context's limits. Raising one above its default makes the context grow. */
#include "driver/capture.h"
#include "driver/context.h"

enum {
    LARGEST_STACK = 512 << 10,
    STACK_BYTES_PER_CARD = 256 << 10, /* a stack that, for every thread, would fill the card */
};

static const size_t defaults[CONTEXT_LIMITS] = {
    [CU_LIMIT_STACK_SIZE] = 1 << 10,
    [CU_LIMIT_PRINTF_FIFO_SIZE] = 1 << 20,
    [CU_LIMIT_MALLOC_HEAP_SIZE] = 8 << 20,
};

static size_t cost(CUlimit limit, size_t value)
{
    size_t excess = value > defaults[limit] ? value - defaults[limit] : 0;
    if (limit == CU_LIMIT_STACK_SIZE)
        excess *= driver.machine.state->gpu_memory / STACK_BYTES_PER_CARD;
    return (excess + LEDGER_PAGE - 1) / LEDGER_PAGE * LEDGER_PAGE;
}

static CUresult check(CUlimit limit, CUcontext *context)
{
    TRY(context_current(context));
    return (unsigned)limit < CONTEXT_LIMITS ? CUDA_SUCCESS : CUDA_ERROR_UNSUPPORTED_LIMIT;
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value)
{
    CUcontext context;
    DRIVER_ENTER();
    TRY(check(limit, &context));
    REQUIRE(value <= (limit == CU_LIMIT_STACK_SIZE ? LARGEST_STACK : MACHINE_MAX_MEMORY));
    TRY(capture_check_unsafe());
    size_t before = cost(limit, context->limits[limit]);
    size_t after = cost(limit, value);
    if (after > before)
        TRY(device_charge(context->device, after - before));
    else
        device_refund(context->device, before - after);
    context->growth += after - before;
    context->limits[limit] = value;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetLimit(size_t *pvalue, CUlimit limit)
{
    CUcontext context;
    DRIVER_ENTER();
    TRY(check(limit, &context));
    REQUIRE(pvalue);
    *pvalue = context->limits[limit] ? context->limits[limit] : defaults[limit];
    return CUDA_SUCCESS;
}
