/* Every setting of the broker, described once for the command line and the config file. */
#pragma once

#include "admin/start/start_options.h"

enum start_scope {
    START_POLICY, /* a reload changes it */
    START_ONCE,   /* the file may set it, but it counts only as the broker starts */
    START_COMMAND_LINE,
};

/* Of a struct start_options. */
extern const struct option_spec start_table[];

enum start_scope start_table_scope(const struct option_spec *option);
void start_table_defaults(enum sched_policy scheduler, struct start_options *options);
