#include "run/ranks.h"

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

static int refuse(const struct launcher *launcher, char *const *arguments, char *const *command,
                  struct problem *problem)
{
    long ranks = (long)variables_number(launcher->here);
    char line[sizeof problem->text] = "agarun";

    if ((long)variables_number(launcher->in_all) > ranks)
        return problem_set(problem,
                           "the %ld ranks on this machine would be separate jobs, which can wait "
                           "for each other for ever; start one rank on each machine, with --gpus "
                           "for all that it needs",
                           ranks);
    for (char *const *word = arguments + 1; *word; word++) {
        if (word == command)
            text_append(line, sizeof line, " %s -n %ld", launcher->command, ranks);
        text_append(line, sizeof line, " ");
        text_append_quoted(line, sizeof line, *word);
    }
    return problem_set(problem,
                       "%ld ranks that run as separate jobs can wait for each other for ever; run "
                       "them as one job, with --gpus for all of them: %s",
                       ranks, line);
}

int ranks_check_alone(char *const *arguments, char *const *command, struct problem *problem)
{
    for (size_t i = 0; i < COUNT_OF(launchers); i++) {
        if (variables_number(launchers[i].here) > 1)
            return refuse(&launchers[i], arguments, command, problem);
    }
    return 0;
}
