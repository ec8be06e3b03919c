/* The wrappers that differ only by their kind, which hooks.def explains. */
#include "preload/agent/swapper.h"
#include "preload/memory/account.h"
#include "preload/throttle.h"
#include "preload/wrap/wrap.h"

#define OWN(symbol)

#define LAUNCH(symbol)          \
    WRAPPER(symbol)             \
    {                           \
        throttle_pass();        \
        THROUGH_DOOR();         \
        return FORWARD(symbol); \
    }

#define USE(symbol)             \
    WRAPPER(symbol)             \
    {                           \
        THROUGH_DOOR();         \
        return FORWARD(symbol); \
    }

#define LOAD(symbol)          \
    WRAPPER(symbol)           \
    {                         \
        THROUGH_DOOR();       \
        TRY(FORWARD(symbol)); \
        account_doubt();      \
        return CUDA_SUCCESS;  \
    }

#define SHRINK(symbol)           \
    WRAPPER(symbol)              \
    {                            \
        TRY(FORWARD(symbol));    \
        account_review_caches(); \
        return CUDA_SUCCESS;     \
    }

#define SHARE(symbol)                     \
    WRAPPER(symbol)                       \
    {                                     \
        THROUGH_DOOR();                   \
        TRY(FORWARD(symbol));             \
        swapper_stay(WIRE_SHARES_MEMORY); \
        return CUDA_SUCCESS;              \
    }

#define ONE(kind, symbol, name, since) kind(symbol)
#define TWO(kind, symbol, name, since, twin_since, suffix) kind(symbol) kind(symbol##suffix)

#include "preload/wrap/hooks.def"
