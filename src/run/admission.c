#include "run/admission.h"

#include <stdlib.h>

#include "client/waiting.h"
#include "common/text.h"
#include "common/variables.h"
#include "run/command.h"

/* A shell that outlived its job, as under tmux, still has that job's GPUs in its environment. */
static const char *inherited_mask(const struct session *session)
{
    if (!session->joined && variables_equal(VAR_CUDA_VISIBLE, getenv(VAR_JOB_VISIBLE)))
        return NULL;
    return session_visible();
}

static bool must_hold(const struct session *session, const struct run_settings *settings)
{
    return settings->hold || settings->other_mode || session->inside_grant ||
           demand_count(settings->demand) > 1 || command_drops_preload(settings->command);
}

static int check_request(struct session *session, const struct session_request *request,
                         struct problem *problem)
{
    if (session_ask(session, WIRE_CHECK, request, problem) < 0)
        return -1;
    return session_settle(session, problem);
}

static enum admission judge_refusal(const struct session *session,
                                    const struct run_settings *settings, struct problem *problem)
{
    const char *why = session->words.text;

    if (session->standing == WIRE_REFUSED) {
        *problem = session->words;
    } else if (settings_need_gpu(settings)) {
        problem_format(problem, "cannot grant %s: %s; use --device cpu to run without one",
                       demand_describe(settings->demand).text, why);
    } else {
        if (!settings->quiet)
            text_say("running on the CPU: %s", why);
        return ADMITTED_TO_CPU;
    }
    return ADMISSION_FAILED;
}

static enum admission failure(int result)
{
    return result == WAITING_TIMED_OUT ? ADMISSION_TIMED_OUT : ADMISSION_FAILED;
}

static enum admission seek_gpus(struct session *session, const struct run_settings *settings,
                                struct problem *problem)
{
    struct session_request request = {settings->demand, settings->on, inherited_mask(session)};

    if (settings->device == DEVICE_CPU)
        return ADMITTED_TO_CPU;
    if (settings->other_mode && !settings->quiet)
        text_say("%s=1 is not supported, so the job is run as with --hold", settings->other_mode);

    bool hold = must_hold(session, settings);
    int result =
        hold ? waiting_acquire(session, &request, settings->max_wait_ms, settings->quiet, problem)
             : check_request(session, &request, problem);

    if (result < 0)
        return failure(result);
    if (session_is_refused(session))
        return judge_refusal(session, settings, problem);
    return hold ? ADMITTED_TO_HOLD : ADMITTED_TO_ASK;
}

enum admission admission_seek(struct session *session, const struct run_settings *settings,
                              struct problem *problem)
{
    enum admission admission = seek_gpus(session, settings, problem);
    char eligible[GPU_LIST_SIZE];

    /* A nested agarun is part of a job that has its room already. */
    if ((admission != ADMITTED_TO_ASK && admission != ADMITTED_TO_CPU) || session->joined)
        return admission;
    text_copy(eligible, sizeof eligible, session->gpus);
    if (session_enter(session, admission == ADMITTED_TO_CPU, problem) < 0)
        return ADMISSION_FAILED;

    int result = waiting_in_queue(session, settings->max_wait_ms, settings->quiet, problem);
    text_copy(session->gpus, sizeof session->gpus, eligible);
    return result < 0 ? failure(result) : admission;
}
