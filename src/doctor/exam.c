#include "doctor/exam.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "common/clock.h"
#include "common/variables.h"
#include "gpu/assumptions.h"

#define ORDER_MS 60000

static double ms_since(int64_t began_ns)
{
    return (double)(clock_ns() - began_ns) / 1e6;
}

void exam_send(struct exam *exam, int subject, enum order_type type, uint64_t bytes)
{
    struct order order = {type, bytes};

    helper_send(&exam->subjects[subject], &order, sizeof order);
}

int exam_receive(struct exam *exam, int subject)
{
    ssize_t size =
        helper_receive(&exam->subjects[subject], &exam->result, sizeof exam->result, ORDER_MS);

    if (size == sizeof exam->result)
        return exam->result.done ? 0 : problem_set(&exam->detail, "%s", exam->result.problem.text);
    exam->result.lacking = false;
    return problem_set(&exam->detail, size < 0 ? "the driver hung" : "the driver crashed");
}

int exam_order(struct exam *exam, int subject, enum order_type type, uint64_t bytes)
{
    int64_t began = clock_ns();

    exam_send(exam, subject, type, bytes);

    int result = exam_receive(exam, subject);
    exam->ms = result == 0 && exam->result.ms >= 0 ? exam->result.ms : ms_since(began);
    return result;
}

enum verdict exam_failure(const struct exam *exam)
{
    return exam->result.lacking ? VERDICT_SKIPPED : VERDICT_FAIL;
}

int exam_start(struct exam *exam, int subject, const char *visible)
{
    setenv(VAR_CUDA_ORDER, CUDA_ORDER_PCI, 1);
    if (visible)
        setenv(VAR_CUDA_VISIBLE, visible, 1);
    else
        unsetenv(VAR_CUDA_VISIBLE);
    if (helper_start(&exam->subjects[subject], "aga-subject", &exam->detail) < 0)
        return -1;
    return exam_order(exam, subject, ORDER_LIST, 0);
}

int exam_start_with_context(struct exam *exam, int subject)
{
    if (exam_start(exam, subject, exam_gpu(exam)->uuid) < 0)
        return -1;
    return exam_order(exam, subject, ORDER_CONTEXT, 0);
}

int64_t exam_memory_of(struct exam *exam, pid_t pid)
{
    if (probe_survey(&exam->probe, gpu_set_of(exam->gpu), &exam->survey, &exam->detail) < 0)
        return -1;
    if (!gpu_set_has(exam->survey.listed, exam->gpu))
        return problem_set(&exam->detail, "NVML cannot list this GPU's processes");

    const struct survey_process *process = survey_find(&exam->survey, exam->gpu, pid);
    return process ? (int64_t)process->memory : EXAM_NOT_LISTED;
}

int exam_await_unlisted(struct exam *exam, pid_t pid)
{
    int64_t began = clock_ns();
    int64_t memory;

    while ((memory = exam_memory_of(exam, pid)) >= 0 && ms_since(began) < ASSUMED_RELEASE_MS)
        poll(NULL, 0, 2);
    exam->ms = ms_since(began);
    if (memory >= 0)
        return problem_set(&exam->detail, "NVML still lists it after %d s",
                           ASSUMED_RELEASE_MS / 1000);
    return memory == EXAM_NOT_LISTED ? 0 : -1;
}

void exam_tidy(struct exam *exam)
{
    exam->result.lacking = false;
    for (int subject = 0; subject < EXAM_SUBJECTS; subject++) {
        pid_t pid = exam->subjects[subject].pid;

        helper_stop(&exam->subjects[subject]);
        if (pid && exam_await_unlisted(exam, pid) == 0)
            waitpid(pid, NULL, WNOHANG);
    }
}
