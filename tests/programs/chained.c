/* A preloaded library of the usual kind: it wraps a function, and finds the next by RTLD_NEXT. If
 * something changed who is asking, it would find itself and never return. */
#include <dlfcn.h>
#include <unistd.h>

uid_t geteuid(void)
{
    uid_t (*next)(void) = (uid_t(*)(void))dlsym(RTLD_NEXT, "geteuid");

    return next == geteuid ? 0 : next() + 1000;
}
