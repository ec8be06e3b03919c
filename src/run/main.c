/* agarun: runs a command on the GPUs that the broker grants it. */
#include <stdio.h>
#include <stdlib.h>
#include <sysexits.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/options.h"
#include "common/text.h"
#include "run/command.h"
#include "run/environment.h"
#include "run/history.h"
#include "run/launcher.h"

static _Noreturn void fail(int status, const struct problem *problem)
{
    text_say("%s", problem->text);
    exit(status);
}

static enum admission enter(struct session *session, struct run_settings *settings)
{
    struct endpoint endpoint = {0};
    struct problem problem;

    if (endpoint_complete(&endpoint, &problem) < 0 ||
        session_open(session, &endpoint, settings->name, SESSION_LAUNCHER, &problem) < 0)
        fail(EXIT_FAILURE, &problem);
    if (settings->device_is_inherited && !session->joined)
        settings->device = DEVICE_ANY;

    enum admission admission = admission_seek(session, settings, &problem);
    if (admission == ADMISSION_TIMED_OUT)
        fail(EX_TEMPFAIL, &problem);
    if (admission == ADMISSION_FAILED ||
        environment_set_for_job(settings, session, admission, &problem) < 0)
        fail(EXIT_FAILURE, &problem);
    return admission;
}

static _Noreturn void run(struct run_settings *settings, char **arguments)
{
    static struct session session;
    struct keeper_job job = {.arguments = arguments, .command = settings->command};
    struct history_entry entry = {
        .name = settings->name, .command = settings->command, .gpus = "", .began = time(NULL)};
    int64_t began = clock_ms();
    struct problem problem;

    if (command_check(settings->command[0], &problem) < 0)
        fail(EXIT_FAILURE, &problem);
    if (settings->without_aga) {
        environment_set_without_broker(settings);
    } else {
        enum admission admission = enter(&session, settings);

        job.session = &session;
        job.on_cpu = admission == ADMITTED_TO_CPU;
        entry.job = session.job;
        entry.gpus = admission == ADMITTED_TO_HOLD ? session.gpus : "";
    }
    entry.waited_ms = clock_ms() - began;

    if (launcher_run(&job, settings->history_path ? STDERR_FILENO : -1, &entry.status, &problem) <
        0)
        fail(EXIT_FAILURE, &problem);
    if (job.session)
        session_close(&session);
    entry.ran_ms = clock_ms() - began - entry.waited_ms;
    history_record(settings->history_path, &entry);
    launcher_exit_like(entry.status);
}

int main(int count, char **arguments)
{
    struct run_settings settings;
    struct problem problem;
    int result = settings_parse(arguments + (count > 0), &settings, &problem);

    if (result < 0)
        fail(EXIT_FAILURE, &problem);
    if (result == OPTIONS_HELP) {
        settings_print_help();
        return EXIT_SUCCESS;
    }
    if (settings.version) {
        puts("agarun " AGA_VERSION);
        return EXIT_SUCCESS;
    }
    if (!settings.name)
        settings.name = command_name(settings.command);
    run(&settings, arguments);
}
