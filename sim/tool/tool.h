/* What the subcommands of aga-sim share. Every failure ends the program with one line. */
#pragma once

#include "machine/machine.h"

enum {
    EXIT_USAGE = 2,
};

/* Each takes the words that follow the machine's name, already counted and ending in NULL. */
void command_create(const char *name, char **words);
void command_destroy(const char *name, char **words);
void command_draw(const char *name, char **words);
void command_show(const char *name, char **words);
void command_split(const char *name, char **words);
void command_set(const char *name, char **words);

uint64_t tool_number(const char *what, const char *text, uint64_t least, uint64_t most);
unsigned tool_gpu(const struct machine *machine, const char *text);
void tool_open(struct machine *machine, const char *name);
