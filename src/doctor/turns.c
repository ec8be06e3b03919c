/* Checks of what jobs need in order to take turns: with a GPU's memory, and with its time. */
#include <glib.h>

#include "common/quantity.h"
#include "doctor/checks.h"

#define LEAST_BYTES (UINT64_C(2) << 20)
#define MOST_BYTES (UINT64_C(256) << 20)
#define SHORT_KERNEL_MS 4
#define LONG_KERNEL_MS 40
#define FAIR 0.85 /* slices of 2 to 1 would give 0.75 */
#define TRIES 3   /* a busy host delays one of the two now and then */

static int start_mapped(struct exam *exam, uint64_t bytes)
{
    return exam_start_with_context(exam, 0) < 0 ? -1 : exam_order(exam, 0, ORDER_MAP, bytes);
}

static enum verdict check_remap(struct exam *exam)
{
    uint64_t bytes =
        CLAMP(exam_gpu(exam)->memory / 256 / LEAST_BYTES * LEAST_BYTES, LEAST_BYTES, MOST_BYTES);

    if (start_mapped(exam, bytes) < 0)
        return exam_failure(exam);

    int64_t before = exam_memory_of(exam, exam->subjects[0].pid);
    if (exam_order(exam, 0, ORDER_PARK, 0) < 0)
        return VERDICT_FAIL;

    double out_ms = exam->ms;
    if (before > 0 && exam_memory_of(exam, exam->subjects[0].pid) > before - (int64_t)bytes)
        return check_says(VERDICT_FAIL, exam, "NVML still counts unmapped memory");
    if (exam_order(exam, 0, ORDER_RESTORE, 0) < 0)
        return VERDICT_FAIL;
    exam->ms += out_ms;
    return check_says(VERDICT_PASS, exam, "%s out in %.1f ms, and back in %.1f ms",
                      quantity_size(bytes).text, out_ms, exam->ms - out_ms);
}

static enum verdict check_pointer(struct exam *exam)
{
    if (start_mapped(exam, LEAST_BYTES) < 0 || exam_order(exam, 0, ORDER_DESCRIBE, 0) < 0)
        return exam_failure(exam);
    return VERDICT_PASS;
}

static enum verdict check_ipc(struct exam *exam)
{
    if (start_mapped(exam, LEAST_BYTES) < 0)
        return exam_failure(exam);
    if (exam_order(exam, 0, ORDER_IPC, 0) == 0)
        return check_says(VERDICT_SKIPPED, exam, "this driver allows it; --swap refuses it anyway");
    /* After a crash or a hang, the result is still that of the order before. */
    return exam->result.done ? VERDICT_FAIL : VERDICT_PASS;
}

static enum verdict check_fence(struct exam *exam)
{
    if (exam_start_with_context(exam, 0) < 0 || exam_order(exam, 0, ORDER_FENCE, 0) < 0)
        return exam_failure(exam);
    return check_says(VERDICT_PASS, exam, "a bare fence takes %.0f us", exam->ms * 1000);
}

/* With equal slices, equal amounts of work end together, however they are cut up. */
static enum verdict race(struct exam *exam)
{
    exam_send(exam, 0, ORDER_SPIN, SHORT_KERNEL_MS);
    exam_send(exam, 1, ORDER_SPIN, LONG_KERNEL_MS);
    if (exam_receive(exam, 0) < 0)
        return VERDICT_FAIL;

    double short_ms = exam->result.ms;
    if (exam_receive(exam, 1) < 0)
        return VERDICT_FAIL;

    double long_ms = exam->result.ms;
    exam->ms = MAX(short_ms, long_ms);
    return check_says(MIN(short_ms, long_ms) >= FAIR * exam->ms ? VERDICT_PASS : VERDICT_FAIL, exam,
                      "%d ms of work took %.0f ms in short kernels, and %.0f ms in long ones",
                      ORDER_SPIN_MS, short_ms, long_ms);
}

static enum verdict check_slices(struct exam *exam)
{
    enum verdict verdict = VERDICT_FAIL;

    if (exam_gpu(exam)->exclusive)
        return check_says(VERDICT_SKIPPED, exam, "the GPU is in exclusive-process mode");
    for (int subject = 0; subject < 2; subject++) {
        if (exam_start_with_context(exam, subject) < 0 ||
            exam_order(exam, subject, ORDER_SPIN, 0) < 0)
            return VERDICT_FAIL;
    }
    for (int tries = 0; tries < TRIES && verdict != VERDICT_PASS; tries++)
        verdict = race(exam);
    return verdict;
}

const struct check turn_checks[] = {
    {"remap", "unmapped memory is freed, and comes back whole at its address", check_remap},
    {"mapped-pointer", "mapped memory passes for device memory", check_pointer},
    {"mapped-ipc", "legacy IPC fails on it", check_ipc},
    {"fence", "a context's event waits for a non-blocking stream", check_fence},
    {"slices", "two processes' kernels get equal slices of time", check_slices},
    {0},
};
