#include "admin/inquiry.h"

#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>

#include "admin/fields.h"
#include "common/clock.h"
#include "common/process.h"
#include "common/text.h"

#define RECONNECT_MS 250

int inquiry_open(struct inquiry *inquiry, struct admin *admin)
{
    struct wire_message welcome;

    inquiry->admin = admin;
    return contact_open(admin, &inquiry->link, &welcome);
}

void inquiry_close(struct inquiry *inquiry)
{
    link_close(&inquiry->link);
}

static void reconnect(struct inquiry *inquiry)
{
    struct wire_message welcome;
    struct problem problem;

    text_say("the broker on port %u has stopped; waiting for it to come back", inquiry->link.port);
    do {
        link_close(&inquiry->link);
        poll(NULL, 0, RECONNECT_MS);
    } while (link_open(&inquiry->link, &inquiry->admin->endpoint, (struct wire_message){0},
                       &welcome, &problem) < 0);
}

/* A broker that refuses an RPC also closes the connection, so only the message shows a loss. */
static bool is_loss(const struct link *link, const struct problem *problem)
{
    struct problem loss;

    link_lost(link, &loss);
    return strcmp(problem->text, loss.text) == 0;
}

json_t *inquiry_call(struct inquiry *inquiry, const char *verb, json_t *arguments)
{
    struct link *link = &inquiry->link;
    struct problem problem;
    json_t *answer;

    while (contact_call(link, verb, json_incref(arguments), CLOCK_NEVER, &answer, &problem) < 0) {
        if (!is_loss(link, &problem))
            exit(command_fail(EX_PROTOCOL, &problem));
        reconnect(inquiry);
    }
    json_decref(arguments);
    return answer;
}

/* The store has the status from waitpid(). */
static void interpret_record(json_t *job)
{
    const char *ending = text_of(job, "ending");
    int status = (int)number_of(job, "status");

    json_object_set_new(job, "failed", json_boolean(status || strcmp(ending, "finished") != 0));
    if (WIFSIGNALED(status))
        json_object_set_new(job, "signal", json_integer(WTERMSIG(status)));
    if (status)
        json_object_set_new(job, "status", json_integer(process_exit_code(status)));
}

static json_t *look_up_record(struct inquiry *inquiry, uint64_t id)
{
    json_t *answer = inquiry_call(inquiry, "recorded", json_pack("{s:[I]}", "ids", (json_int_t)id));
    json_t *job = json_incref(json_array_get(json_object_get(answer, "jobs"), 0));

    json_decref(answer);
    if (job)
        interpret_record(job);
    return job;
}

json_t *inquiry_about(struct inquiry *inquiry, const char *verb, uint64_t id)
{
    json_t *job = inquiry_call(inquiry, verb, json_pack("{s:I}", "id", (json_int_t)id));

    if (has_number(job, "id"))
        return job;
    json_decref(job);
    return look_up_record(inquiry, id);
}

int inquiry_unknown(uint64_t id)
{
    text_say("there is no job %" PRIu64 "; 'gpu_assigner status' lists them", id);
    return EX_NOINPUT;
}
