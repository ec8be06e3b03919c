/* Checks of the memory cap, on a subject that has the installed interposer and a quarter of the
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

static uint64_t cap_of(const struct exam *exam)
{
    return exam_gpu(exam)->memory / 4 / SLACK * SLACK;
}

static void set(const char *name, const char *value)
{
    if (value)
        setenv(name, value, 1);
    else
        unsetenv(name);
}

/* It is of no job, so it asks no broker for a grant; as an MPS client would, it takes no turns; and
 * with no ledger it counts itself alone. */
static int start_capped(struct exam *exam)
{
    g_autofree char *cap = g_strdup_printf("%" G_GUINT64_FORMAT, cap_of(exam));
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
        set(settings[i][0], settings[i][1]);
    }

    int result = exam_start_with_context(exam, 0);
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        set(settings[i][0], before[i]);
        g_free(before[i]);
    }
    return result;
}

static enum verdict without_figures(struct exam *exam)
{
    return check_says(VERDICT_SKIPPED, exam, "NVML has no memory figure for the process");
}

static enum verdict check_growth(struct exam *exam)
{
    if (exam_start_with_context(exam, 0) < 0 || exam_order(exam, 0, ORDER_ALLOCATE, SLACK) < 0)
        return VERDICT_FAIL;

    int64_t before = exam_memory_of(exam, exam->subjects[0].pid);
    int64_t step = MIN(STEP, (int64_t)cap_of(exam));
    if (before == EXAM_NOT_LISTED || before == 0 || !step)
        return without_figures(exam);
    if (before < 0 || exam_order(exam, 0, ORDER_ALLOCATE, (uint64_t)step) < 0)
        return VERDICT_FAIL;

    int64_t growth = exam_memory_of(exam, exam->subjects[0].pid) - before;
    if (growth < step || growth > step + SLACK)
        return check_says(VERDICT_FAIL, exam, "%s made it grow by %s",
                          quantity_size((uint64_t)step).text,
                          quantity_size((uint64_t)MAX(growth, 0)).text);
    return VERDICT_PASS;
}

static enum verdict check_cap(struct exam *exam)
{
    uint64_t cap = cap_of(exam);

    if (!cap)
        return without_figures(exam);
    if (start_capped(exam) < 0 || exam_order(exam, 0, ORDER_SIZES, 0) < 0)
        return VERDICT_FAIL;
    if (exam->result.total != cap)
        return check_says(VERDICT_FAIL, exam, "a cap of %s shows as %s", quantity_size(cap).text,
                          quantity_size(exam->result.total).text);

    uint64_t context = cap - exam->result.free;
    if (exam_order(exam, 0, ORDER_ALLOCATE, exam->result.free / SLACK * SLACK) < 0)
        return VERDICT_FAIL;
    if (exam_order(exam, 0, ORDER_ALLOCATE, 2 * SLACK) == 0)
        return check_says(VERDICT_FAIL, exam, "it got more than its cap");

    int64_t used = exam_memory_of(exam, exam->subjects[0].pid);
    if (used > (int64_t)cap + SLACK)
        return check_says(VERDICT_FAIL, exam, "NVML lists it with %s, against a cap of %s",
                          quantity_size((uint64_t)used).text, quantity_size(cap).text);
    return check_says(VERDICT_PASS, exam, "%s, of which the context takes %s",
                      quantity_size(cap).text, quantity_size(context).text);
}

static enum verdict try_library(struct exam *exam, enum order_type order)
{
    if (!cap_of(exam))
        return without_figures(exam);
    if (start_capped(exam) < 0 || exam_order(exam, 0, order, cap_of(exam)) < 0)
        return exam_failure(exam);
    return VERDICT_PASS;
}

static enum verdict check_runtime(struct exam *exam)
{
    return try_library(exam, ORDER_RUNTIME);
}

static enum verdict check_cublas(struct exam *exam)
{
    return try_library(exam, ORDER_CUBLAS);
}

const struct check cap_checks[] = {
    {"growth", "NVML's figure for a process grows by what it allocates", check_growth},
    {"cap", "a capped process sees its cap, and gets all of it and no more", check_cap},
    {"cap-runtime", "the CUDA runtime allocates through the interposer", check_runtime},
    {"cap-cublas", "so does cuBLAS", check_cublas},
    {0},
};
