#include "run/ranks.h"

#include <stdlib.h>
#include <string.h>

#include "common/array.h"
#include "common/text.h"
#include "common/variables.h"

/* Slurm's variables are not here: the tasks of srun are as often independent. */
static const struct launcher {
    const char *command;
    const char *here;   /* the variable with the number of ranks on this machine */
    const char *in_all; /* and on all */
} launchers[] = {
    {"mpirun", "OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"},
    {"mpiexec", "MV2_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_SIZE"},
    {"mpiexec", "MPI_LOCALNRANKS", "PMI_SIZE"}, /* MPICH and Intel MPI */
    {"mpiexec", "PALS_LOCAL_SIZE", "PMI_SIZE"}, /* HPE Cray */
};

bool ranks_is_launcher(const char *command)
{
    const char *name = text_base_name(command);

    return text_starts_with(name, "mpirun") || text_starts_with(name, "mpiexec") ||
           strcmp(name, "orterun") == 0 || strcmp(name, "prterun") == 0;
}

static long number(const char *variable)
{
    const char *text = variables_get(variable);

    return text ? strtol(text, NULL, 10) : 0;
}

static void append_word(char *line, size_t size, const char *word)
{
    if (*word && !strpbrk(word, " \t\n\"'\\$`*?[]{}()<>|&;#~!")) {
        text_append(line, size, " %s", word);
        return;
    }
    text_append(line, size, " '");
    for (; *word; word++) {
        if (*word == '\'')
            text_append(line, size, "'\\''");
        else
            text_append(line, size, "%c", *word);
    }
    text_append(line, size, "'");
}

static int refuse(const struct launcher *launcher, char *const *arguments, char *const *command,
                  struct problem *problem)
{
    long ranks = number(launcher->here);
    char line[sizeof problem->text] = "agarun";

    if (number(launcher->in_all) > ranks)
        return problem_set(problem,
                           "the %ld ranks on this machine would be separate jobs, which can wait "
                           "for each other for ever; start one rank on each machine, with --gpus "
                           "for all that it needs",
                           ranks);
    for (char *const *word = arguments + 1; *word; word++) {
        if (word == command)
            text_append(line, sizeof line, " %s -n %ld", launcher->command, ranks);
        append_word(line, sizeof line, *word);
    }
    return problem_set(problem,
                       "%ld ranks as separate jobs can wait for each other for ever; make them "
                       "one, with --gpus for them all: %s",
                       ranks, line);
}

int ranks_check_alone(char *const *arguments, char *const *command, struct problem *problem)
{
    for (size_t i = 0; i < COUNT_OF(launchers); i++) {
        if (number(launchers[i].here) > 1)
            return refuse(&launchers[i], arguments, command, problem);
    }
    return 0;
}
