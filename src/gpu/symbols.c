#include "gpu/symbols.h"

#include <dlfcn.h>
#include <string.h>

int symbols_load(const char *library, const struct symbol *symbols, size_t count, void *table,
                 struct problem *problem)
{
    void *handle = dlopen(library, RTLD_NOW | RTLD_NODELETE);

    if (!handle)
        return problem_set(problem, "no NVIDIA driver is installed (%s)", dlerror());
    for (size_t i = 0; i < count; i++) {
        void *function = dlsym(handle, symbols[i].name);

        if (!function)
            return problem_set(problem, "the NVIDIA driver is too old: %s lacks %s", library,
                               symbols[i].name);
        memcpy((char *)table + symbols[i].offset, (const void *)&function, sizeof function);
    }
    return 0;
}
