/* Checks of the memory cap, on a test process with the installed interposer and a quarter of the
 * GPU. */
#include <glib.h>
#include <stdlib.h>

#include "common/array.h"
#include "common/paths.h"
#include "common/quantity.h"
#include "common/variables.h"
#include "doctor/checks.h"

#define SLACK (INT64_C(2) << 20) /* by which the driver may round an allocation up */
#define STEP (INT64_C(32) << 20)

static uint64_t cap_of(const struct checker *checker)
{
    return checker_gpu(checker)->memory / 4 / SLACK * SLACK;
}

/* The process is in no job, so it asks no broker for a grant. It is marked as an MPS client, so it
 * is not paced. It has no ledger, so it counts only itself. */
static int start_capped(struct checker *checker)
{
    g_autofree char *cap = g_strdup_printf("%" G_GUINT64_FORMAT, cap_of(checker));
    const char *path = variables_get("LD_LIBRARY_PATH");
    g_autofree char *libraries = g_strjoin(":", paths_installed("preload").text, path, NULL);
    const char *const settings[][2] = {
        {"LD_LIBRARY_PATH", libraries},
        {"LD_PRELOAD", "libaga-preload.so"},
        {VAR_JOB_MEMORY, cap},
        {VAR_JOB_LEDGER, "/dev/null"},
        {VAR_JOB_MPS, "1"},
        {VAR_JOB_GPUS, NULL},
        {VAR_JOB_KEY, NULL},
        {VAR_JOB_SWAP, NULL},
        {VAR_DISABLED, NULL},
    };
    char *before[COUNT_OF(settings)];

    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        before[i] = g_strdup(getenv(settings[i][0]));
        variables_set(settings[i][0], settings[i][1]);
    }

    int result = checker_start_with_context(checker, 0);
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        variables_set(settings[i][0], before[i]);
        g_free(before[i]);
    }
    return result;
}

static enum verdict without_figures(struct checker *checker)
{
    return check_says(VERDICT_SKIPPED, checker, "NVML has no memory figure for the process");
}

static enum verdict check_growth(struct checker *checker)
{
    if (checker_start_with_context(checker, 0) < 0 ||
        checker_command(checker, 0, COMMAND_ALLOCATE, SLACK) < 0)
        return VERDICT_FAIL;

    int64_t before = checker_memory_of(checker, checker->processes[0].pid);
    int64_t step = MIN(STEP, (int64_t)cap_of(checker));
    if (before == CHECKER_NOT_LISTED || before == 0 || !step)
        return without_figures(checker);
    if (before < 0 || checker_command(checker, 0, COMMAND_ALLOCATE, (uint64_t)step) < 0)
        return VERDICT_FAIL;

    int64_t growth = checker_memory_of(checker, checker->processes[0].pid) - before;
    if (growth < step || growth > step + SLACK)
        return check_says(VERDICT_FAIL, checker, "%s made it grow by %s",
                          quantity_size((uint64_t)step).text,
                          quantity_size((uint64_t)MAX(growth, 0)).text);
    return VERDICT_PASS;
}

static enum verdict check_cap(struct checker *checker)
{
    uint64_t cap = cap_of(checker);

    if (!cap)
        return without_figures(checker);
    if (start_capped(checker) < 0 || checker_command(checker, 0, COMMAND_SIZES, 0) < 0)
        return VERDICT_FAIL;
    if (checker->result.total != cap)
        return check_says(VERDICT_FAIL, checker, "a cap of %s shows as %s", quantity_size(cap).text,
                          quantity_size(checker->result.total).text);

    uint64_t context = cap - checker->result.free;
    if (checker_command(checker, 0, COMMAND_ALLOCATE, checker->result.free / SLACK * SLACK) < 0)
        return VERDICT_FAIL;
    if (checker_command(checker, 0, COMMAND_ALLOCATE, 2 * SLACK) == 0)
        return check_says(VERDICT_FAIL, checker, "it got more than its cap");

    int64_t used = checker_memory_of(checker, checker->processes[0].pid);
    if (used > (int64_t)cap + SLACK)
        return check_says(VERDICT_FAIL, checker, "NVML lists it with %s, against a cap of %s",
                          quantity_size((uint64_t)used).text, quantity_size(cap).text);
    return check_says(VERDICT_PASS, checker, "%s, of which the context takes %s",
                      quantity_size(cap).text, quantity_size(context).text);
}

static enum verdict try_library(struct checker *checker, enum command_type command)
{
    if (!cap_of(checker))
        return without_figures(checker);
    if (start_capped(checker) < 0 || checker_command(checker, 0, command, cap_of(checker)) < 0)
        return checker_failure(checker);
    return VERDICT_PASS;
}

static enum verdict check_runtime(struct checker *checker)
{
    return try_library(checker, COMMAND_RUNTIME);
}

static enum verdict check_cublas(struct checker *checker)
{
    return try_library(checker, COMMAND_CUBLAS);
}

const struct check cap_checks[] = {
    {"growth", "NVML's figure for a process grows by what it allocates", check_growth},
    {"cap", "a capped process sees its cap, and gets all of it and no more", check_cap},
    {"cap-runtime", "the CUDA runtime allocates through the interposer", check_runtime},
    {"cap-cublas", "cuBLAS allocates through the interposer", check_cublas},
    {0},
};
