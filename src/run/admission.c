#include "run/admission.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/text.h"
#include "common/variables.h"
#include "run/inspect.h"

/* A shell that outlived its job, as under tmux, still has that job's GPUs in its environment. */
static const char *inherited_mask(const struct session *session)
{
    if (!session->joined && variables_equal(VAR_CUDA_VISIBLE, getenv(VAR_JOB_VISIBLE)))
        return NULL;
    return session_visible();
}

static bool must_hold(const struct session *session, const struct run_settings *settings,
                      const char *executable)
{
    return settings->hold || settings->other_mode || session->inside_grant ||
           demand_count(settings->demand) > 1 ||
           !inspect_asks_for_itself(executable, settings->command);
}

/* A long queue is reported each time that it has halved, and a short one at every step. */
static bool is_worth_saying(uint64_t place, uint64_t said)
{
    return !said || (place < said && (place <= 3 || place <= said / 2));
}

static enum admission wait_in_queue(struct session *session, const struct run_settings *settings,
                                    struct problem *problem)
{
    int64_t began = clock_ms();
    int64_t deadline = clock_deadline(settings->max_wait_ms);
    uint64_t said = settings->max_wait_ms == 0 ? session->place : 0;

    while (session->standing == WIRE_QUEUED) {
        if (!settings->quiet && is_worth_saying(session->place, said)) {
            text_say("%s", session->words.text);
            said = session->place;
        }

        int result = session_update(session, deadline, problem);
        if (result < 0)
            return ADMISSION_FAILED;
        if (result == 0) {
            problem_format(problem, "gave up after %s of %s; try again, or raise --max-wait",
                           quantity_duration(settings->max_wait_ms).text, session->words.text);
            return ADMISSION_TIMED_OUT;
        }
    }
    if (said && session->standing == WIRE_GRANTED)
        text_say("starting after %s, %s%s", quantity_duration(clock_ms() - began).text,
                 session->words.text, *session->machine ? " (simulated)" : "");
    return ADMITTED_TO_HOLD;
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

enum admission admission_seek(struct session *session, const struct run_settings *settings,
                              const char *executable, struct problem *problem)
{
    struct session_request request = {settings->demand, settings->on, inherited_mask(session)};

    if (settings->device == DEVICE_CPU)
        return ADMITTED_TO_CPU;
    if (settings->other_mode && !settings->quiet)
        text_say("%s=1 is not supported, so the job is run as with --hold", settings->other_mode);

    bool hold = must_hold(session, settings, executable);
    if (session_ask(session, hold ? WIRE_WAIT : WIRE_CHECK, &request, problem) < 0 ||
        session_settle(session, problem) < 0)
        return ADMISSION_FAILED;

    enum admission admission = hold ? wait_in_queue(session, settings, problem) : ADMITTED_TO_ASK;
    return session_is_refused(session) ? judge_refusal(session, settings, problem) : admission;
}
