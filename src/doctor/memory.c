/* Checks of what a process takes on a GPU, how NVML reports that, and when it comes back. */
#include <signal.h>

#include "common/clock.h"
#include "common/quantity.h"
#include "doctor/checks.h"
#include "gpu/assumptions.h"

#define MIB (INT64_C(1) << 20)

/* Makes test process 0's context, and returns its size, or -1 with a verdict. */
static int64_t measure_context(struct checker *checker, enum verdict *verdict)
{
    int64_t memory = checker_start_with_context(checker, 0) < 0
                         ? -1
                         : checker_memory_of(checker, checker->processes[0].pid);

    *verdict = VERDICT_FAIL;
    if (memory == CHECKER_NOT_LISTED)
        *verdict = check_says(VERDICT_SKIPPED, checker, "NVML does not list the process");
    return memory < 0 ? -1 : memory;
}

/* The same, for checks that need figures. */
static int64_t measure_known_context(struct checker *checker, enum verdict *verdict)
{
    int64_t memory = measure_context(checker, verdict);

    if (memory < 0 || (memory > 0 && checker_gpu(checker)->memory))
        return memory;
    *verdict = check_says(VERDICT_SKIPPED, checker, "this GPU reports no memory figures");
    return -1;
}

static enum verdict check_survey(struct checker *checker)
{
    int64_t began = clock_ns();

    if (checker_memory_of(checker, 0) == -1)
        return VERDICT_FAIL;
    checker->ms = (double)(clock_ns() - began) / 1e6;
    return checker->ms < ASSUMED_SURVEY_MS ? VERDICT_PASS
                                           : check_says(VERDICT_FAIL, checker, "too slow");
}

static enum verdict check_init(struct checker *checker)
{
    int64_t memory = checker_start(checker, 0, checker_gpu(checker)->uuid) < 0
                         ? -1
                         : checker_memory_of(checker, checker->processes[0].pid);

    if (memory >= 0)
        return check_says(VERDICT_FAIL, checker, "NVML lists it, with %s",
                          quantity_size((uint64_t)memory).text);
    return memory == CHECKER_NOT_LISTED ? VERDICT_PASS : VERDICT_FAIL;
}

static enum verdict check_pid(struct checker *checker)
{
    enum verdict verdict;

    if (measure_context(checker, &verdict) >= 0)
        return VERDICT_PASS;
    if (verdict == VERDICT_SKIPPED)
        problem_format(&checker->detail, "it is not listed; in a container, share the host's pids");
    return VERDICT_FAIL;
}

static enum verdict check_context_size(struct checker *checker)
{
    enum verdict verdict;
    int64_t context = measure_known_context(checker, &verdict);
    uint64_t reserve = assumed_reserve(checker_gpu(checker)->memory);

    if (context < 0)
        return verdict;
    return check_says((uint64_t)context <= reserve ? VERDICT_PASS : VERDICT_FAIL, checker,
                      "%s of %s", quantity_size((uint64_t)context).text,
                      quantity_size(reserve).text);
}

static enum verdict check_whole_grant(struct checker *checker)
{
    enum verdict verdict;
    int64_t context = measure_known_context(checker, &verdict);
    uint64_t memory = checker_gpu(checker)->memory;

    if (context < 0)
        return verdict;
    if (checker->survey.process_count > 1)
        return check_says(VERDICT_SKIPPED, checker, "other processes have memory on this GPU");

    uint64_t bytes = (memory - assumed_reserve(memory) - (uint64_t)context) / MIB * MIB;
    if (checker_command(checker, 0, COMMAND_ALLOCATE, bytes) < 0)
        return VERDICT_FAIL;
    return check_says(VERDICT_PASS, checker, "%s", quantity_size(bytes).text);
}

static enum verdict check_free(struct checker *checker)
{
    enum verdict verdict;
    int64_t context = measure_known_context(checker, &verdict);
    int64_t bytes = (int64_t)checker_gpu(checker)->memory / 8 / MIB * MIB;
    pid_t pid = checker->processes[0].pid;

    if (context < 0)
        return verdict;
    if (checker_command(checker, 0, COMMAND_ALLOCATE, (uint64_t)bytes) < 0)
        return VERDICT_FAIL;
    if (checker_memory_of(checker, pid) < context + bytes)
        return check_says(VERDICT_FAIL, checker, "NVML does not count an allocation");
    if (checker_command(checker, 0, COMMAND_FREE, 0) < 0)
        return VERDICT_FAIL;
    if (checker_memory_of(checker, pid) > context + bytes / 8)
        return check_says(VERDICT_FAIL, checker, "NVML still counts it");
    return VERDICT_PASS;
}

static enum verdict check_sharing(struct checker *checker)
{
    if (checker_start_with_context(checker, 0) < 0)
        return VERDICT_FAIL;

    bool shared = checker_start_with_context(checker, 1) == 0;
    if (!checker_gpu(checker)->exclusive)
        return shared ? VERDICT_PASS : VERDICT_FAIL;
    return check_says(shared ? VERDICT_FAIL : VERDICT_PASS, checker,
                      "in exclusive-process mode, the second was %s",
                      shared ? "let in" : "kept out");
}

static enum verdict check_context_release(struct checker *checker)
{
    enum verdict verdict;

    if (measure_context(checker, &verdict) < 0)
        return verdict;
    if (checker_command(checker, 0, COMMAND_DROP_CONTEXT, 0) < 0)
        return VERDICT_FAIL;
    return checker_await_unlisted(checker, checker->processes[0].pid) < 0 ? VERDICT_FAIL
                                                                          : VERDICT_PASS;
}

static enum verdict check_kill(struct checker *checker)
{
    enum verdict verdict;

    if (measure_context(checker, &verdict) < 0)
        return verdict;
    kill(checker->processes[0].pid, SIGKILL);
    return checker_await_unlisted(checker, checker->processes[0].pid) < 0 ? VERDICT_FAIL
                                                                          : VERDICT_PASS;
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
