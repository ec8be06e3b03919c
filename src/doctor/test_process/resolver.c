/* The interposer wraps a function only if the driver gives the address that it gives for the first
 * version with the same parameters. */
#include <string.h>

#include "common/array.h"
#include "doctor/test_process/calls.h"

#define ONE(kind, symbol, name, since) {#symbol, #name, since, since, NULL},
#define TWO(kind, symbol, name, since, twin_since, suffix) \
    {#symbol, #name, since, twin_since, #symbol #suffix},

static const struct hook {
    const char *symbol;
    const char *name;
    int since;
    int twin_since;
    const char *twin;
} hooks[] = {
#include "preload/wrap/hooks.def"
};

static void *resolve(const struct hook *hook, int version, bool per_thread)
{
    void *function = NULL;

    driver.cuGetProcAddress(hook->name, &function, version,
                            per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM
                                       : CU_GET_PROC_ADDRESS_LEGACY_STREAM);
    return function;
}

/* `last` is the last version that the wrapper serves. A version that the driver lacks needs
 * none. */
static int try_flavour(const struct hook *hook, int last, bool per_thread, struct problem *problem)
{
    bool is_twin = per_thread && hook->twin;
    const char *symbol = is_twin ? hook->twin : hook->symbol;
    void *given = resolve(hook, last, per_thread);

    if (!given)
        return 0;
    if (given != resolve(hook, is_twin ? hook->twin_since : hook->since, is_twin))
        return problem_set(problem, "%s has a version that AGA does not know", symbol);
    if (!calls_has(symbol))
        return problem_set(problem, "the driver has %s, but does not export it", symbol);
    return 0;
}

int resolver_try(struct problem *problem)
{
    int newest;

    if (CALL(cuDriverGetVersion, &newest) < 0)
        return -1;
    for (const struct hook *hook = hooks; hook < hooks + COUNT_OF(hooks); hook++) {
        bool superseded = hook + 1 < hooks + COUNT_OF(hooks) && hook[1].since <= newest &&
                          strcmp(hook[1].name, hook->name) == 0;
        int last = superseded ? hook[1].since - 1 : newest;

        if (hook->since <= last && try_flavour(hook, last, false, problem) < 0)
            return -1;
        if (hook->twin_since <= last && try_flavour(hook, last, true, problem) < 0)
            return -1;
    }
    return 0;
}
