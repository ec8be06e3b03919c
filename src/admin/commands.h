/* gpu_assigner's subcommands. Each takes the words after its name and returns an exit code. */
#ifndef ADMIN_COMMANDS_H
#define ADMIN_COMMANDS_H

#include <stdbool.h>

#include "client/link.h"
#include "common/options.h"

/* The options that come before the subcommand. */
struct admin {
    struct endpoint endpoint;
    bool port_given;
    const char *pid_file; /* NULL for the usual one */
    bool multinode;
    bool version;
};

int command_start(struct admin *admin, char **words);
int command_status(struct admin *admin, char **words);
int command_stop(struct admin *admin, char **words);
int command_priority(struct admin *admin, char **words);
int command_env(struct admin *admin, char **words);
int command_doctor(struct admin *admin, char **words);
int command_replay(struct admin *admin, char **words);

/* Parses a subcommand's options. Ends the process after --help or a mistake. */
void command_parse(const char *name, const struct option_spec *table, char **words, void *settings);

/* Prints the problem, and returns `code`. */
int command_fail(int code, const struct problem *problem);

#endif
