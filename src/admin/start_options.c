#include "admin/start_options.h"

#include "admin/commands.h"
#include "common/quantity.h"

static int parse_cores(const char *text, void *field, struct problem *problem)
{
    return quantity_parse_count(text, 1, UINT16_MAX, field, problem);
}

/* The parsers of the options that scripts for the original AGA pass. They check the value, and
 * note only that one was given. */

static int accept_scheduler(const char *text, void *tuned, struct problem *problem)
{
    static const char *const names[] = {"simple", "gpu-sharing", "gpu-affinity", "adaptive", NULL};
    int choice = options_choose(text, names, problem);

    *(bool *)tuned |= choice > 0;
    return choice < 0 ? -1 : 0;
}

static int accept_strategy(const char *text, void *tuned, struct problem *problem)
{
    static const char *const names[] = {"min", "max", NULL};

    *(bool *)tuned = true;
    return options_choose(text, names, problem) < 0 ? -1 : 0;
}

static int accept_count(const char *text, void *tuned, struct problem *problem)
{
    uint64_t count;

    *(bool *)tuned = true;
    return quantity_parse_count(text, 0, UINT32_MAX, &count, problem);
}

static int accept_number(const char *text, void *tuned, struct problem *problem)
{
    uint64_t millionths;

    *(bool *)tuned = true;
    return quantity_parse_decimal(text, &millionths, problem);
}

static int accept_fraction(const char *text, void *tuned, struct problem *problem)
{
    uint64_t millionths;

    *(bool *)tuned = true;
    if (quantity_parse_decimal(text, &millionths, problem) < 0 || millionths > QUANTITY_MILLION)
        return problem_set(problem, "'%s' is not a number from 0 to 1; write it like 0.9", text);
    return 0;
}

#define FIELD(name) offsetof(struct start_options, name)

static const struct option_spec table[] = {
    {"--gpu-list", "GPUS", option_text, FIELD(gpu_list), "manage only these, such as 0,2"},
    {"--simulate", "COUNT[xSIZE]", machine_parse_shape, FIELD(simulate),
     "manage simulated GPUs, such as 2x8G"},
    {"--cpu-cores", "N", parse_cores, FIELD(cpu_cores), "the cores that jobs may count on (all)"},
    {"--cpu-memory", "SIZE", option_size, FIELD(cpu_memory),
     "the memory for jobs without a GPU (half)"},
    {"--swap-memory", "SIZE", option_size, FIELD(swap_memory),
     "the memory for jobs that are swapped out (half)"},
    {"--foreground", NULL, option_flag, FIELD(foreground), "do not become a daemon"},
    {"--tcp", NULL, option_flag, FIELD(tcp), "also listen on TCP, for clients with the token"},
    {"--state-dir", "DIR", option_text, FIELD(state_dir),
     "keep files here (/var/tmp/aga-UID/PORT)"},
    {"--log-path", "FILE", option_text, FIELD(log_path), "log here (in the state directory)"},
    {"-v", NULL, option_flag, FIELD(verbose), "log more"},
    {"--verbose", NULL, option_flag, FIELD(verbose), NULL},
    {"--gpu-assigner-working-directory", "DIR", option_text, FIELD(working_directory), NULL},

    {"--scheduler", "NAME", accept_scheduler, FIELD(tuned), NULL},
    {"--gpu-assigner-max-workers", "N", accept_count, FIELD(tuned), NULL},
    {"--gpu-assigner-execution-time", "N", accept_number, FIELD(tuned), NULL},
    {"--exe-est-start-count", "N", accept_count, FIELD(tuned), NULL},
    {"--exe-est-latest-count", "N", accept_count, FIELD(tuned), NULL},
    {"--exe-est-interval", "N", accept_count, FIELD(tuned), NULL},
    {"--exe-est-percentile", "FRACTION", accept_fraction, FIELD(tuned), NULL},
    {"--exe-est-default-execution-time", "MS", accept_number, FIELD(tuned), NULL},
    {"--mem-est-start-count", "N", accept_count, FIELD(tuned), NULL},
    {"--mem-est-data-max-len", "N", accept_count, FIELD(tuned), NULL},
    {"--mem-est-interval", "N", accept_count, FIELD(tuned), NULL},
    {"--mem-est-percentile", "FRACTION", accept_fraction, FIELD(tuned), NULL},
    {"--mem-est-fixed-ratio", "RATIO", accept_number, FIELD(tuned), NULL},
    {"--mem-est-select-strategy", "min|max", accept_strategy, FIELD(tuned), NULL},
    {"--res-mem-manager-resident-memory-threshold", "FRACTION", accept_fraction, FIELD(tuned),
     NULL},
    {0},
};

void start_options_parse(char **words, struct start_options *options)
{
    *options = (struct start_options){0};
    command_parse("start", table, words, options);
}
