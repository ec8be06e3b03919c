/* gpu_assigner priority JOB LEVEL. */
#include "wire/priority.h"

#include <inttypes.h>
#include <stdio.h>

#include "admin/inquiry.h"
#include "common/exit_codes.h"

static int parse(char **words, struct wire_message *request, struct problem *problem)
{
    static const struct option_spec options[] = {{0}};
    enum wire_priority priority;

    command_parse_operands("priority", "JOB low|normal|high", options, words, NULL);
    if (!words[0] || !words[1])
        return problem_set(
            problem, "name a job and a priority; write it like 'gpu_assigner priority 12 high'");
    command_parse("priority", options, words + 2, NULL);
    if (quantity_parse_count(words[0], 1, INT64_MAX, &request->job, problem) < 0)
        return problem_set(problem, "'%s' is not a job's number; 'gpu_assigner status' lists them",
                           words[0]);
    if (priority_parse(words[1], &priority, problem) < 0)
        return -1;
    request->priority = priority;
    return 0;
}

static int change(struct inquiry *inquiry, const struct wire_message *request)
{
    json_auto_t *job = inquiry_about(inquiry, "job", request->job);
    struct wire_message answer;
    struct problem problem;

    if (!job || inquiry_has_ended(job))
        return inquiry_unknown(request->job);
    if (link_send(&inquiry->link, request, &problem) < 0 ||
        link_expect(&inquiry->link, WIRE_REPORT, &answer, &problem) < 0)
        return command_fail(EX_NOPERM, &problem);
    printf("Job %" PRIu64 " has %s priority\n", request->job,
           priority_name((enum wire_priority)request->priority));
    return EX_OK;
}

int command_priority(struct admin *admin, char **words)
{
    struct wire_message request = {.type = WIRE_PRIORITY};
    struct inquiry inquiry;
    struct problem problem;

    if (parse(words, &request, &problem) < 0)
        return command_fail(EXIT_USAGE, &problem);

    int code = inquiry_open(&inquiry, admin);
    if (code != EX_OK)
        return code;
    code = change(&inquiry, &request);
    inquiry_close(&inquiry);
    return code;
}
