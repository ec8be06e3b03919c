#include "run/environment.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/paths.h"
#include "common/variables.h"

#define PRELOAD_LIBRARY "libaga-preload.so"

/* Every variable is set or unset, since an enclosing job, or a long-dead one, has left its own. */
static void set_text(const char *name, const char *value)
{
    if (value)
        setenv(name, value, 1);
    else
        unsetenv(name);
}

static void set_number(const char *name, bool given, uint64_t value)
{
    char text[24];

    snprintf(text, sizeof text, "%" PRIu64, value);
    set_text(name, given ? text : NULL);
}

static void set_for_python(const struct run_settings *settings)
{
    static const char *const devices[] = {[DEVICE_GPU] = "gpu", [DEVICE_CPU] = "cpu"};

    set_text(VAR_DEVICE, devices[settings->device]);
    set_text(VAR_JOB_DEVICE, devices[settings->device]);
    set_text(VAR_DISABLED, settings->without_aga ? "1" : NULL);
    variables_prepend("PYTHONPATH", paths_installed("startup").text);
}

/* Indices where they are safe, because some frameworks cannot parse a UUID here. */
static void set_visibility(const struct session *session, enum admission admission)
{
    const char *visible =
        admission == ADMITTED_TO_ASK || admission == ADMITTED_TO_HOLD ? session->gpus : "";

    if (admission == ADMITTED_TO_HOLD && *session->indices) {
        visible = session->indices;
        set_text(VAR_CUDA_ORDER, CUDA_ORDER_PCI);
    }
    set_text(VAR_CUDA_VISIBLE, visible);
    set_text(VAR_JOB_VISIBLE, visible);
    set_text(VAR_GPU_UUIDS, admission == ADMITTED_TO_HOLD ? session->gpus : NULL);
}

/* Without the interposer, the job could use any GPU that it sees. */
static int preload(struct problem *problem)
{
    struct path library = paths_installed("preload/" PRELOAD_LIBRARY);

    if (access(library.text, R_OK) < 0 || strchr(library.text, ':'))
        return problem_set(problem,
                           "cannot preload %s; install AGA again, in a folder with no "
                           "colon in its name, or use --hold",
                           library.text);
    /* A space would split a path in LD_PRELOAD. */
    if (strchr(library.text, ' ')) {
        variables_prepend("LD_LIBRARY_PATH", paths_installed("preload").text);
        variables_prepend("LD_PRELOAD", PRELOAD_LIBRARY);
    } else {
        variables_prepend("LD_PRELOAD", library.text);
    }
    return 0;
}

int environment_set_for_job(const struct run_settings *settings, const struct session *session,
                            enum admission admission, struct problem *problem)
{
    struct demand demand = settings->demand;

    set_for_python(settings);
    set_visibility(session, admission);
    set_number(VAR_JOB_ID, true, session->job);
    set_number(VAR_JOB_KEY, true, session->key);
    set_number(VAR_JOB_GPUS, demand.gpus, demand.gpus);
    set_number(VAR_JOB_MEMORY, demand.memory, demand.memory);
    set_number(VAR_JOB_MAX_WAIT, settings->max_wait_ms >= 0, (uint64_t)settings->max_wait_ms);
    set_number(VAR_JOB_QUIET, settings->quiet, 1);
    if (!session->joined)
        set_number(VAR_JOB_THREADS, session->threads, session->threads);
    if (admission == ADMITTED_TO_ASK && preload(problem) < 0)
        return -1;
    return *session->machine ? simulation_enter(session->machine, problem) : 0;
}

void environment_set_without_broker(const struct run_settings *settings)
{
    set_for_python(settings);
    if (settings->device == DEVICE_CPU)
        set_text(VAR_CUDA_VISIBLE, "");
}
