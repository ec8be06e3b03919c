/* gpu_assigner stop. */
#include <stdio.h>
#include <string.h>
#include <sysexits.h>

#include "admin/contact.h"
#include "common/clock.h"

static size_t count_jobs(const json_t *status, bool waiting)
{
    size_t count = 0;
    json_t *job;
    size_t i;

    json_array_foreach (json_object_get(status, "jobs"), i, job) {
        const char *state = json_string_value(json_object_get(job, "state"));

        count += state && (strcmp(state, "waiting") == 0) == waiting;
    }
    return count;
}

static void print_outcome(const struct admin *admin, const json_t *status)
{
    size_t running = count_jobs(status, false);
    size_t waiting = count_jobs(status, true);

    printf("Stopped GPU Assigner on %s:%u\n", admin->endpoint.address, admin->endpoint.port);
    if (running)
        printf("Jobs still running: %zu. No broker will grant their GPUs until they end.\n",
               running);
    if (waiting)
        printf("Jobs that were waiting, and now fail: %zu.\n", waiting);
}

int command_stop(struct admin *admin, char **words)
{
    static const struct option_spec options[] = {{0}};
    struct wire_message message;
    struct problem problem;
    struct link link;
    json_t *status = NULL;

    command_parse("stop", options, words, NULL);

    int code = contact_open(admin, &link, &message);
    if (code != EX_OK)
        return code;
    code = contact_request(&link, WIRE_STOP, EX_NOPERM, &status);
    /* The socket closes when the broker's process ends, by when its port and GPUs are free. */
    if (code == EX_OK &&
        link_receive(&link, clock_deadline(LINK_ANSWER_MS), &message, &problem) == 0) {
        link_silent(&link, &problem);
        code = command_fail(EX_TEMPFAIL, &problem);
    }
    if (code == EX_OK)
        print_outcome(admin, status);
    json_decref(status);
    link_close(&link);
    return code;
}
