#include "doctor/doctor.h"

#include <glib.h>
#include <sys/utsname.h>

#include "common/array.h"
#include "common/clock.h"
#include "common/variables.h"
#include "doctor/checks.h"
#include "wire/names.h"

struct sitting {
    struct exam exam;
    json_t *checks;
    void (*progress)(const json_t *check);
};

static void record(struct sitting *sitting, const struct check *check, enum verdict verdict)
{
    static const char *const words[] = {
        [VERDICT_PASS] = "pass", [VERDICT_FAIL] = "fail", [VERDICT_SKIPPED] = "skipped"};
    const struct exam *exam = &sitting->exam;
    bool timed = exam->ms >= 0 && verdict != VERDICT_SKIPPED;
    json_t *entry =
        json_pack("{s:s, s:s, s:s, s:o, s:s}", "name", check->name, "assumption", check->assumption,
                  "result", words[verdict], "ms", timed ? json_real(exam->ms) : json_null(),
                  "detail", exam->detail.text);

    json_array_append_new(sitting->checks, entry);
    if (sitting->progress)
        sitting->progress(entry);
}

static enum verdict check_nvml(struct exam *exam)
{
    int64_t began = clock_ns();

    if (probe_start(&exam->probe, &exam->detail) < 0 ||
        probe_survey(&exam->probe, 0, &exam->survey, &exam->detail) < 0)
        return VERDICT_FAIL;
    exam->ms = (double)(clock_ns() - began) / 1e6;
    if (*exam->survey.problem.text) {
        exam->detail = exam->survey.problem;
        return exam->survey.installed ? VERDICT_FAIL : VERDICT_SKIPPED;
    }
    return check_says(VERDICT_PASS, exam, "%d found, driver %s", exam->survey.gpu_count,
                      exam->survey.driver);
}

struct marked {
    const struct survey *survey;
    gpu_set gpus;
};

static void note_mark(const char *uuid, unsigned port, void *context)
{
    struct marked *marked = context;
    int index = uuid ? survey_index(marked->survey, uuid) : -1;

    (void)port;
    if (index >= 0)
        marked->gpus |= gpu_set_of(index);
}

static bool has_computing_process(const struct survey *survey)
{
    for (int i = 0; i < survey->process_count; i++) {
        if (survey->processes[i].computes)
            return true;
    }
    return false;
}

/* The checks fill the GPU, so it must be one that nobody uses. The lock lasts until exit. */
static int lock_idle_gpu(struct exam *exam)
{
    struct marked marked = {&exam->survey, 0};

    names_scan(note_mark, &marked);
    for (exam->gpu = 0; exam->gpu < exam->survey.gpu_count; exam->gpu++) {
        if (survey_is_usable(exam_gpu(exam)) && !gpu_set_has(marked.gpus, exam->gpu) &&
            exam_memory_of(exam, 0) != -1 && !has_computing_process(&exam->survey) &&
            names_lock_gpu(exam_gpu(exam)->uuid) >= 0)
            return exam->gpu;
    }
    return -1;
}

static void run_checks(struct sitting *sitting, const char *why_none)
{
    static const struct check *const lists[] = {identity_checks, memory_checks, cap_checks,
                                                turn_checks, mps_checks};
    struct exam *exam = &sitting->exam;

    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        for (const struct check *check = lists[i]; check->name; check++) {
            problem_format(&exam->detail, "%s", why_none ? why_none : "");
            exam->ms = -1;
            record(sitting, check, why_none ? VERDICT_SKIPPED : check->run(exam));
            exam_tidy(exam);
        }
    }
}

static json_t *describe(const struct exam *exam, json_t *checks)
{
    struct utsname system;
    json_t *gpu = json_null();

    uname(&system);
    if (exam->gpu >= 0)
        gpu = json_pack("{s:i, s:s, s:s, s:I, s:b}", "index", exam->gpu, "uuid",
                        exam_gpu(exam)->uuid, "name", exam_gpu(exam)->name, "memory_total",
                        (json_int_t)exam_gpu(exam)->memory, "exclusive", exam_gpu(exam)->exclusive);
    return json_pack("{s:s, s:b, s:s, s:s, s:s, s:o?, s:o}", "version", AGA_VERSION, "simulated",
                     variables_get(VAR_SIM_MACHINE) != NULL, "kernel", system.release, "machine",
                     system.machine, "driver", exam->survey.driver, "gpu", gpu, "checks", checks);
}

json_t *doctor_examine(const char *uuid, const char *why_none,
                       void (*progress)(const json_t *check), struct problem *problem)
{
    static const struct check nvml = {"nvml", "NVML starts, and finds GPUs", check_nvml};
    g_autofree struct sitting *sitting = g_new0(struct sitting, 1);
    struct exam *exam = &sitting->exam;
    json_t *report = NULL;

    sitting->checks = json_array();
    sitting->progress = progress;
    exam->ms = -1;

    enum verdict verdict = nvml.run(exam);
    record(sitting, &nvml, verdict);
    if (verdict != VERDICT_PASS)
        why_none = "no GPU";
    if (why_none)
        exam->gpu = -1;
    else
        exam->gpu = uuid ? survey_index(&exam->survey, uuid) : lock_idle_gpu(exam);

    if (why_none || exam->gpu >= 0) {
        run_checks(sitting, why_none);
        report = describe(exam, json_incref(sitting->checks));
    } else if (uuid) {
        problem_format(problem, "NVML does not show the granted %s; run doctor beside the broker",
                       uuid);
    } else {
        problem_format(problem, "every GPU is in use, or has a broker on another port; try later, "
                                "or name that broker with --port");
    }
    json_decref(sitting->checks);
    helper_stop(&exam->probe);
    return report;
}
