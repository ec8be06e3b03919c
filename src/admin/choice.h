/* The jobs that `wait`, `logs` or `kill` acts on: JOB..., --name GLOB or --mine. A pattern covers
 * only one user's jobs, so that root cannot match other users' jobs by accident. */
#pragma once

#include <glib.h>

#include "admin/inquiry.h"

struct choice {
    const char *name;
    bool mine;
    const char *user;
    uid_t uid;   /* whose jobs a pattern covers */
    GArray *ids; /* of uint64_t, each once */
};

/* For a command's table of options. Its settings must begin with a struct choice. */
// clang-format off
#define CHOICE_OPTIONS \
    {"--name", "GLOB", option_text, offsetof(struct choice, name), "your jobs whose names match"}, \
    {"--mine", NULL, option_flag, offsetof(struct choice, mine), "all your jobs"}, \
    {"--user", "NAME", option_text, offsetof(struct choice, user), "this user's jobs, not yours"}
// clang-format on

/* Ends the process after --help or a mistake. */
void choice_parse(const char *command, const struct option_spec *table, char **words,
                  struct choice *choice);
void choice_clear(struct choice *choice);

static inline bool choice_is_pattern(const struct choice *choice)
{
    return choice->name || choice->mine || choice->user;
}

static inline uint64_t choice_id(const struct choice *choice, unsigned position)
{
    return g_array_index(choice->ids, uint64_t, position);
}

/* Connects, turns a pattern into ids, calls `act`, and clears the choice. Returns an exit code. */
int choice_act(struct admin *admin, struct choice *choice,
               int (*act)(struct inquiry *inquiry, struct choice *choice));
