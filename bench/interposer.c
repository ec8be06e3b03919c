/* What the interposer adds to a kernel launch. Run it under `agarun --swap --gpus 0.5`, where every
 * measure is on, with a label for its line.
 *
 * A real launch takes microseconds and varies by more than is to be measured. So this times one
 * that the driver refuses at once, for which the wrapper does all the same work. */
#include <dlfcn.h>
#include <stdio.h>

#include "../tests/programs/watched.h"
#include "../tests/programs/workload.h"
#include "measure.h"

#define ROUNDS 51
#define LAUNCHES 20000
#define TARGET_NS 50

typedef __typeof__(cuLaunchKernel) launch_function;

static struct workload work;

static double time_launches(launch_function *launch)
{
    double began = now_ms();

    for (int i = 0; i < LAUNCHES; i++)
        launch(NULL, 1, 1, 1, 1, 1, 1, 0, work.stream, NULL, NULL);
    return (now_ms() - began) * 1e6 / LAUNCHES;
}

/* By glibc's own dlsym(), which the interposer hides. */
static launch_function *find_drivers_own(void)
{
    void *(*look_up)(void *, const char *) =
        (__typeof__(look_up))dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    void *found = look_up ? look_up(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernel") : NULL;

    if (!found || found == (void *)cuLaunchKernel)
        errx(EXIT_FAILURE, "this needs glibc 2.34, and to run under agarun");
    return (launch_function *)found;
}

static void launch_many(void)
{
    CHECK(cuCtxSetCurrent(work.context));
    time_launches(cuLaunchKernel);
}

int main(int argc, char **argv)
{
    static double added[ROUNDS];
    launch_function *own = find_drivers_own();

    CHECK(workload_begin(&work));
    for (int i = 0; i < ROUNDS; i++)
        added[i] = time_launches(cuLaunchKernel) - time_launches(own);

    int counted = watched_system_calls(launch_many);
    double ns = median(added, ROUNDS);
    printf("added to a launch (%s): %.0f ns (target %d), and %d system calls in %d (target 0)\n",
           argc > 1 ? argv[1] : "", ns, TARGET_NS, counted, LAUNCHES);
    return ns <= TARGET_NS && counted == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
