/* Says which of a recording driver's functions each request reaches. Each line is
 *
 *     NAME VERSION FLAGS   for the two resolvers
 *     SYMBOL               for dlsym()
 *
 * and each answer is the symbol that was reached, with a * if the way led through another library.
 * The driver is made by tests/system/test_hooks.py, and its functions ignore their arguments. */
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char **reached;

static void *library_of(const void *address)
{
    Dl_info place = {0};

    dladdr(address, &place);
    return place.dli_fbase;
}

static void call(void *function)
{
    static uint64_t zeros[64];
    uint64_t *any = zeros;

    *reached = "nothing";
    if (function)
        ((CUresult(*)(uint64_t *, ...))function)(any, any, any, any, any, any, any, any, any, any,
                                                 any, any, any, any, any, any);
    printf("%s%s ", *reached,
           function && library_of(function) != library_of((void *)reached) ? "*" : "");
}

int main(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    char line[128];

    if (!driver)
        errx(EXIT_FAILURE, "%s", dlerror());
    reached = (const char **)dlsym(driver, "reached");

    PFN_cuGetProcAddress_v11030 first =
        (PFN_cuGetProcAddress_v11030)dlsym(driver, "cuGetProcAddress");
    PFN_cuGetProcAddress_v12000 second =
        (PFN_cuGetProcAddress_v12000)dlsym(driver, "cuGetProcAddress_v2");
    while (fgets(line, sizeof line, stdin)) {
        char *rest = line + strcspn(line, " \n");
        int version = (int)strtol(rest, &rest, 10);
        cuuint64_t flags = strtoull(rest, NULL, 10);
        void *functions[2] = {NULL, NULL};

        line[strcspn(line, " \n")] = '\0';
        if (version) {
            first(line, &functions[0], version, flags);
            second(line, &functions[1], version, flags, NULL);
            call(functions[0]);
        }
        call(version ? functions[1] : dlsym(driver, line));
        putchar('\n');
    }
    return EXIT_SUCCESS;
}
