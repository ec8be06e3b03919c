/* gpu_assigner replay: what the scheduler would make of a list of jobs. It needs no broker. */
#include <stdio.h>

#include "admin/commands.h"
#include "admin/start/policy_options.h"
#include "common/exit_codes.h"
#include "common/text.h"
#include "replay/summary.h"

struct replay_options {
    struct play_machine machine;
    bool json;
};

static int parse_gpus(const char *text, void *field, struct problem *problem)
{
    return quantity_parse_count(text, 1, GPU_MAX, field, problem);
}

static int parse_move_cost(const char *text, void *field, struct problem *problem)
{
    if (option_duration(text, field, problem) < 0)
        return -1;
    if (*(int64_t *)field > INT64_C(24) * 3600 * 1000)
        return problem_set(problem, "'%s' is over a day; write it like 2s", text);
    return 0;
}

static int parse_sharing(const char *text, void *field, struct problem *problem)
{
    if (quantity_parse_decimal(text, field, problem) < 0 ||
        *(uint64_t *)field < QUANTITY_MILLION / 10)
        return problem_set(problem, "'%s' is not a number of 0.1 or more; write it like 1.5", text);
    return 0;
}

#define FIELD(name) offsetof(struct replay_options, name)

static const struct option_spec table[] = {
    {"--gpus", "N", parse_gpus, FIELD(machine.gpus), "how many the machine has; required"},
    {"--scheduler", "NAME", policy_parse_scheduler, FIELD(machine.policy), "the policy (adaptive)"},
    {"--gpu-memory", "SIZE", option_size, FIELD(machine.memory), "of each GPU (16G)"},
    {"--movable", NULL, option_flag, FIELD(machine.movable), "every one-GPU job can move off"},
    {"--move-cost", "DURATION", parse_move_cost, FIELD(machine.move_cost), "of each move (2s)"},
    {"--sharing", "RATIO", parse_sharing, FIELD(machine.sharing),
     "the joint speed of jobs that share by memory (1.37)"},
    {"--json", NULL, option_flag, FIELD(json), "print JSON, with times in seconds"},
    {0},
};

static void print_json(const struct workload *workload, const struct summary *summary)
{
    printf("{\"simulated\": true, \"jobs\": %u, \"skipped\": %u, \"mean_completion\": %.3f, "
           "\"p99_completion\": %.3f, \"makespan\": %.3f, \"longest_multi_gpu_wait\": %.3f, "
           "\"utilisation\": %.4f, \"fairness\": %.4f, \"moves\": %u}\n",
           workload->jobs->len, workload->skipped, summary->mean_completion / 1000,
           summary->p99_completion / 1000, summary->makespan / 1000,
           summary->longest_set_wait / 1000, summary->utilisation, summary->fairness,
           summary->moves);
}

static void print_time(const char *name, double ms)
{
    printf("%-24s%s\n", name, quantity_duration((int64_t)ms).text);
}

static void print_text(const struct workload *workload, const struct play_machine *machine,
                       const struct summary *summary)
{
    printf("Simulated: %u job%s on %u GPU%s, under %s.\n", workload->jobs->len,
           workload->jobs->len > 1 ? "s" : "", (unsigned)machine->gpus,
           machine->gpus > 1 ? "s" : "", sched_policy_names[machine->policy]);
    if (workload->skipped)
        printf("Left out, for never having had a GPU: %u.\n", workload->skipped);
    putchar('\n');
    print_time("mean completion time", summary->mean_completion);
    print_time("p99 completion time", summary->p99_completion);
    print_time("makespan", summary->makespan);
    print_time("longest multi-GPU wait", summary->longest_set_wait);
    printf("%-24s%.1f%%\n", "utilisation", 100 * summary->utilisation);
    printf("%-24s%.3f\n", "fairness", summary->fairness);
    printf("%-24s%u\n", "moves", summary->moves);
}

static int replay(const char *bytes, size_t size, const struct replay_options *options,
                  struct problem *problem)
{
    struct workload workload;

    if (workload_parse(bytes, size, &workload, problem) < 0)
        return -1;

    g_autofree struct play_outcome *outcomes = g_new(struct play_outcome, workload.jobs->len);
    int result = play(&workload, &options->machine, outcomes, problem);

    if (result == 0) {
        struct summary summary = summary_of(&workload, &options->machine, outcomes);

        if (*workload.ignored)
            text_say("ignoring %s; gpu_assigner(1) lists the columns", workload.ignored);
        if (options->json)
            print_json(&workload, &summary);
        else
            print_text(&workload, &options->machine, &summary);
    }
    g_array_unref(workload.jobs);
    return result;
}

int command_replay(struct admin *admin, char **words)
{
    struct replay_options options = {
        .machine = {.memory = UINT64_C(16) << 30, .move_cost = 2000, .sharing = 1370000}};
    g_autoptr(GError) error = NULL;
    g_autofree char *bytes = NULL;
    struct problem problem;
    size_t size;

    (void)admin;
    command_parse_operands("replay", "FILE", table, words, &options);

    const char *path = words[0];
    if (path && words[1]) {
        problem_format(&problem, "'%s' is a second file; replay one at a time", words[1]);
        return command_fail(EXIT_USAGE, &problem);
    }
    if (!path || !options.machine.gpus) {
        problem_format(&problem, "%s is missing; write gpu_assigner replay FILE --gpus N",
                       path ? "--gpus" : "the file");
        return command_fail(EXIT_USAGE, &problem);
    }
    if (!g_file_get_contents(path, &bytes, &size, &error)) {
        problem_format(&problem, "cannot read %s: %s; name a CSV file of jobs", path,
                       strrchr(error->message, ':') ? strrchr(error->message, ':') + 2 : "error");
        return command_fail(EX_NOINPUT, &problem);
    }
    if (replay(bytes, size, &options, &problem) == 0)
        return EX_OK;
    problem_format(&problem, "%s: %s", path, problem.text);
    return command_fail(EX_DATAERR, &problem);
}
