/* Which context is current. One that the job has left behind can be entered without a new claim on
 * memory or code, as the runtime does in cudaSetDevice(). claims.h says what happens then. */
#include "preload/wrap/wrap.h"

WRAPPER(cuCtxSetCurrent)
{
    CUcontext before = NULL;

    if (!claims_are_possible())
        return FORWARD(cuCtxSetCurrent);
    REAL(cuCtxGetCurrent)(&before);
    TRY(FORWARD(cuCtxSetCurrent));

    CUresult result = claims_make_here(CLAIM_ENTRY);
    if (result != CUDA_SUCCESS)
        REAL(cuCtxSetCurrent)(before);
    return result;
}

static CUresult keep_pushed(void)
{
    CUresult result = claims_make_here(CLAIM_ENTRY);

    if (result != CUDA_SUCCESS)
        REAL(cuCtxPopCurrent_v2)(&(CUcontext){0});
    return result;
}

#define PUSH(symbol)          \
    WRAPPER(symbol)           \
    {                         \
        TRY(FORWARD(symbol)); \
        return keep_pushed(); \
    }

PUSH(cuCtxPushCurrent)
PUSH(cuCtxPushCurrent_v2)
