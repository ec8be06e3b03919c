/* The wrappers that differ only by their kind, which hooks.def explains. */
#include "preload/agent/swapper.h"
#include "preload/memory/account.h"
#include "preload/throttle.h"
#include "preload/wrap/wrap.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define OWN(symbol)

#define LAUNCH(symbol)                \
    WRAPPER(symbol)                   \
    {                                 \
        TRY(claims_supply_context()); \
        throttle_pass();              \
        KEEP_RESIDENT();              \
        return FORWARD(symbol);       \
    }

#define USE(symbol)                   \
    WRAPPER(symbol)                   \
    {                                 \
        TRY(claims_supply_context()); \
        KEEP_RESIDENT();              \
        return FORWARD(symbol);       \
    }

#define LOAD(symbol)                  \
    WRAPPER(symbol)                   \
    {                                 \
        TRY(claims_supply_context()); \
        KEEP_RESIDENT();              \
        TRY(FORWARD(symbol));         \
        account_doubt();              \
        return CUDA_SUCCESS;          \
    }

#define SHRINK(symbol)                \
    WRAPPER(symbol)                   \
    {                                 \
        TRY(claims_supply_context()); \
        TRY(FORWARD(symbol));         \
        account_review_caches();      \
        return CUDA_SUCCESS;          \
    }

#define SHARE(symbol)                     \
    WRAPPER(symbol)                       \
    {                                     \
        TRY(claims_supply_context());     \
        KEEP_RESIDENT();                  \
        TRY(FORWARD(symbol));             \
        swapper_stay(WIRE_SHARES_MEMORY); \
        return CUDA_SUCCESS;              \
    }

#define GATE_OWN(symbol)

#define GATE_NEED(symbol)             \
    WRAPPER(symbol)                   \
    {                                 \
        TRY(claims_supply_context()); \
        return FORWARD(symbol);       \
    }

#define GATE_MAKE(symbol)                       \
    WRAPPER(symbol)                             \
    {                                           \
        TRY(claims_make_here(CLAIM_REFERENCE)); \
        return FORWARD(symbol);                 \
    }

#define ONE(kind, symbol, name, since) kind(symbol)
#define TWO(kind, symbol, name, since, twin_since, suffix) kind(symbol) kind(symbol##suffix)

#include "preload/wrap/hooks.def"
