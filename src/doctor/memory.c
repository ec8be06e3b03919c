/* Checks of what a process takes on a GPU, how NVML reports that, and when it comes back. */
#include <signal.h>

#include "common/clock.h"
#include "common/quantity.h"
#include "doctor/checks.h"
#include "gpu/assumptions.h"

#define MIB (INT64_C(1) << 20)

/* Makes subject 0's context, and returns its size, or -1 with a verdict. */
static int64_t measure_context(struct exam *exam, enum verdict *verdict)
{
    int64_t memory =
        exam_start_with_context(exam, 0) < 0 ? -1 : exam_memory_of(exam, exam->subjects[0].pid);

    *verdict = VERDICT_FAIL;
    if (memory == EXAM_NOT_LISTED)
        *verdict = check_says(VERDICT_SKIPPED, exam, "NVML does not list the process");
    return memory < 0 ? -1 : memory;
}

/* The same, for checks that need figures. */
static int64_t measure_known_context(struct exam *exam, enum verdict *verdict)
{
    int64_t memory = measure_context(exam, verdict);

    if (memory < 0 || (memory > 0 && exam_gpu(exam)->memory))
        return memory;
    *verdict = check_says(VERDICT_SKIPPED, exam, "this GPU reports no memory figures");
    return -1;
}

static enum verdict check_survey(struct exam *exam)
{
    int64_t began = clock_ns();

    if (exam_memory_of(exam, 0) == -1)
        return VERDICT_FAIL;
    exam->ms = (double)(clock_ns() - began) / 1e6;
    return exam->ms < ASSUMED_SURVEY_MS ? VERDICT_PASS : check_says(VERDICT_FAIL, exam, "too slow");
}

static enum verdict check_init(struct exam *exam)
{
    int64_t memory = exam_start(exam, 0, exam_gpu(exam)->uuid) < 0
                         ? -1
                         : exam_memory_of(exam, exam->subjects[0].pid);

    if (memory >= 0)
        return check_says(VERDICT_FAIL, exam, "NVML lists it, with %s",
                          quantity_size((uint64_t)memory).text);
    return memory == EXAM_NOT_LISTED ? VERDICT_PASS : VERDICT_FAIL;
}

static enum verdict check_pid(struct exam *exam)
{
    enum verdict verdict;

    if (measure_context(exam, &verdict) >= 0)
        return VERDICT_PASS;
    if (verdict == VERDICT_SKIPPED)
        problem_format(&exam->detail, "it is not listed; in a container, share the host's pids");
    return VERDICT_FAIL;
}

static enum verdict check_context_size(struct exam *exam)
{
    enum verdict verdict;
    int64_t context = measure_known_context(exam, &verdict);
    uint64_t reserve = assumed_reserve(exam_gpu(exam)->memory);

    if (context < 0)
        return verdict;
    return check_says((uint64_t)context <= reserve ? VERDICT_PASS : VERDICT_FAIL, exam, "%s of %s",
                      quantity_size((uint64_t)context).text, quantity_size(reserve).text);
}

static enum verdict check_whole_grant(struct exam *exam)
{
    enum verdict verdict;
    int64_t context = measure_known_context(exam, &verdict);
    uint64_t memory = exam_gpu(exam)->memory;

    if (context < 0)
        return verdict;
    if (exam->survey.process_count > 1)
        return check_says(VERDICT_SKIPPED, exam, "other processes have memory on this GPU");

    uint64_t bytes = (memory - assumed_reserve(memory) - (uint64_t)context) / MIB * MIB;
    if (exam_order(exam, 0, ORDER_ALLOCATE, bytes) < 0)
        return VERDICT_FAIL;
    return check_says(VERDICT_PASS, exam, "%s", quantity_size(bytes).text);
}

static enum verdict check_free(struct exam *exam)
{
    enum verdict verdict;
    int64_t context = measure_known_context(exam, &verdict);
    int64_t bytes = (int64_t)exam_gpu(exam)->memory / 8 / MIB * MIB;
    pid_t pid = exam->subjects[0].pid;

    if (context < 0)
        return verdict;
    if (exam_order(exam, 0, ORDER_ALLOCATE, (uint64_t)bytes) < 0)
        return VERDICT_FAIL;
    if (exam_memory_of(exam, pid) < context + bytes)
        return check_says(VERDICT_FAIL, exam, "NVML does not count an allocation");
    if (exam_order(exam, 0, ORDER_FREE, 0) < 0)
        return VERDICT_FAIL;
    if (exam_memory_of(exam, pid) > context + bytes / 8)
        return check_says(VERDICT_FAIL, exam, "NVML still counts it");
    return VERDICT_PASS;
}

static enum verdict check_sharing(struct exam *exam)
{
    if (exam_start_with_context(exam, 0) < 0)
        return VERDICT_FAIL;

    bool shared = exam_start_with_context(exam, 1) == 0;
    if (!exam_gpu(exam)->exclusive)
        return shared ? VERDICT_PASS : VERDICT_FAIL;
    return check_says(shared ? VERDICT_FAIL : VERDICT_PASS, exam,
                      "in exclusive-process mode, the second was %s",
                      shared ? "let in" : "kept out");
}

static enum verdict check_context_release(struct exam *exam)
{
    enum verdict verdict;

    if (measure_context(exam, &verdict) < 0)
        return verdict;
    if (exam_order(exam, 0, ORDER_DROP_CONTEXT, 0) < 0)
        return VERDICT_FAIL;
    return exam_await_unlisted(exam, exam->subjects[0].pid) < 0 ? VERDICT_FAIL : VERDICT_PASS;
}

static enum verdict check_kill(struct exam *exam)
{
    enum verdict verdict;

    if (measure_context(exam, &verdict) < 0)
        return verdict;
    kill(exam->subjects[0].pid, SIGKILL);
    return exam_await_unlisted(exam, exam->subjects[0].pid) < 0 ? VERDICT_FAIL : VERDICT_PASS;
}

const struct check memory_checks[] = {
    {"survey", "NVML lists a GPU's processes promptly", check_survey},
    {"init", "cuInit alone takes nothing on a GPU", check_init},
    {"pid", "NVML lists a process with a context by its own pid", check_pid},
    {"context-size", "a context fits in the reserve", check_context_size},
    {"whole-grant", "all the memory of a whole grant can be allocated", check_whole_grant},
    {"free", "freed memory returns while the context stays", check_free},
    {"sharing", "two processes share a GPU as its compute mode says", check_sharing},
    {"context-release", "NVML drops a process that releases its context", check_context_release},
    {"kill", "the driver lets go of a killed process", check_kill},
    {0},
};
