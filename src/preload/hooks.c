#include "preload/hooks.h"

#include <string.h>

#include "common/array.h"
#include "preload/wrappers.h"

#define HOOK(symbol, name, since) {#symbol, #name, since, (void (*)(void))(symbol)},

static const struct hook hooks[] = {HOOKS(HOOK)};

const struct hook *hooks_find_symbol(const char *symbol)
{
    for (size_t i = 0; i < COUNT_OF(hooks); i++) {
        if (strcmp(hooks[i].symbol, symbol) == 0)
            return &hooks[i];
    }
    return NULL;
}

const struct hook *hooks_find_version(const char *name, int version)
{
    const struct hook *newest = NULL;

    for (size_t i = 0; i < COUNT_OF(hooks); i++) {
        if (strcmp(hooks[i].name, name) == 0 && hooks[i].since <= version)
            newest = &hooks[i];
    }
    return newest;
}
