/* gpu_assigner drain GPU... */
#include <string.h>
#include <sysexits.h>

#include "admin/servicing.h"

#define REASON_MAX 1000

struct drain_options {
    const char *reason;
    bool wait;
};

static int option_reason(const char *text, void *field, struct problem *problem)
{
    if (strlen(text) > REASON_MAX)
        return problem_set(problem, "a reason may have at most %d bytes; shorten it", REASON_MAX);
    return option_text(text, field, problem);
}

static const struct option_spec table[] = {
    {"--reason", "TEXT", option_reason, offsetof(struct drain_options, reason),
     "the reason, for status to show"},
    {"--wait", NULL, option_flag, offsetof(struct drain_options, wait),
     "wait until the jobs on these GPUs have ended"},
    {0},
};

static int drain(struct servicing *servicing, const struct drain_options *options)
{
    int code = servicing_drain(servicing, options->reason, false);

    if (code == EX_OK && options->wait && servicing_has_jobs(servicing)) {
        servicing_print(servicing, NULL);
        code = servicing_call(servicing, "vacancy", NULL);
    }
    if (code == EX_OK)
        servicing_print(servicing, NULL);
    return code;
}

int command_drain(struct admin *admin, char **words)
{
    struct drain_options options = {0};
    struct servicing servicing;
    struct wire_message welcome;

    command_parse_operands("drain", "GPU...", table, words, &options);

    int code = servicing_open(&servicing, admin, "drain", words, &welcome);
    return code == EX_OK ? servicing_close(&servicing, drain(&servicing, &options)) : code;
}
