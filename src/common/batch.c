#include "common/batch.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/array.h"
#include "common/text.h"
#include "common/variables.h"

/* Adds a GPU by its UUID, or by the number that ends a name such as "gpu1" or "node7-gpu1". */
static void add_gpu(char *list, const char *name)
{
    const char *number = name + strlen(name);
    bool is_uuid = text_starts_with(name, "GPU-") || text_starts_with(name, "MIG-");

    while (number > name && isdigit((unsigned char)number[-1]))
        number--;
    text_append_item(list, GPU_LIST_SIZE, *number && !is_uuid ? number : name);
}

static void add_gpus_from(char *list, const char *variable, const char *otherwise)
{
    const char *names = variables_get(variable) ? getenv(variable) : variables_get(otherwise);
    char name[GPU_UUID_SIZE];

    while (names && *(names += strspn(names, ", "))) {
        size_t length = strcspn(names, ", ");

        snprintf(name, sizeof name, "%.*s", (int)length, names);
        add_gpu(list, name);
        names += length;
    }
}

static void list_slurm_gpus(char *list)
{
    /* A step that has none still inherits the job's list. */
    if (variables_get("SLURM_STEP_GPUS") || !variables_get("SLURM_STEP_ID"))
        add_gpus_from(list, "SLURM_STEP_GPUS", "SLURM_JOB_GPUS");
}

static void list_grid_engine_gpus(char *list)
{
    add_gpus_from(list, "SGE_HGR_gpu", "SGE_GPU");
}

static bool is_on_host(const char *line, const char *host)
{
    size_t length = strcspn(host, ".");

    return strncmp(line, host, length) == 0 &&
           (line[length] == '.' || text_starts_with(line + length, "-gpu"));
}

/* The file has a line "HOST-gpuN" for each GPU, on all of the job's nodes. */
static void list_pbs_gpus(char *list)
{
    const char *path = variables_get("PBS_GPUFILE");
    FILE *file = path ? fopen(path, "re") : NULL;
    char host[256] = "";
    char line[512];

    if (!file)
        return;
    gethostname(host, sizeof host - 1);
    while (fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = '\0';
        if (is_on_host(line, host))
            add_gpu(list, line);
    }
    fclose(file);
}

/* Slurm comes first, since some sites have it set the others' variables as well. */
static const struct system {
    const char *name;
    const char *job;               /* the variable with the job's id */
    const char *required;          /* a variable that must be set too, since JOB_ID is common */
    const char *task;              /* the variable that tells an array's tasks apart */
    void (*list_gpus)(char *list); /* as the whole node numbers them */
} systems[] = {
    {"slurm", "SLURM_JOB_ID", NULL, NULL, list_slurm_gpus},
    {"pbs", "PBS_JOBID", NULL, NULL, list_pbs_gpus},
    {"sge", "JOB_ID", "SGE_ROOT", "SGE_TASK_ID", list_grid_engine_gpus},
};

static const struct system *find_system(void)
{
    for (const struct system *each = systems; each < systems + COUNT_OF(systems); each++) {
        if (variables_get(each->job) && (!each->required || variables_get(each->required)))
            return each;
    }
    return NULL;
}

bool batch_job(char *id, size_t size)
{
    const struct system *system = find_system();

    *id = '\0';
    if (!system)
        return false;
    text_append(id, size, "%s:%s", system->name, variables_get(system->job));

    const char *task = system->task ? variables_get(system->task) : NULL;
    if (task && isdigit((unsigned char)*task))
        text_append(id, size, ".%s", task);
    return true;
}

unsigned batch_count_gpus(const char *mask)
{
    unsigned count = *mask != '\0';

    for (; *mask; mask++)
        count += *mask == ',';
    return count;
}

uint64_t batch_shards(void)
{
    return variables_get("SLURM_JOB_ID") ? variables_number("SLURM_SHARDS_ON_NODE") : 0;
}

/* A device cgroup hides the other jobs' cards, and those that are left count from 0. */
static void renumber(char *list, unsigned cards)
{
    if (batch_count_gpus(list) != cards || !isdigit((unsigned char)*list))
        return;
    *list = '\0';
    for (unsigned index = 0; index < cards; index++)
        text_append(list, GPU_LIST_SIZE, "%s%u", index ? "," : "", index);
}

/* Slurm's list of GPUs can be inherited from the job that submitted this one. Its count cannot. */
static bool is_wider(const char *visible, const char *list)
{
    unsigned count = batch_count_gpus(visible);

    return *list && count > batch_count_gpus(list) &&
           count > variables_number("SLURM_GPUS_ON_NODE");
}

/* CUDA_VISIBLE_DEVICES is in this process's numbering already, and may have been narrowed. If it is
 * wider than the system's own list, it has come from a login script. */
bool batch_gpus(unsigned cards, char mask[GPU_LIST_SIZE])
{
    const struct system *system = find_system();
    const char *visible = getenv(VAR_CUDA_VISIBLE);

    *mask = '\0';
    if (!system)
        return false;
    system->list_gpus(mask);
    if (visible && !is_wider(visible, mask))
        text_copy(mask, GPU_LIST_SIZE, visible);
    else
        renumber(mask, cards);
    if (!*mask)
        text_copy(mask, GPU_LIST_SIZE, BATCH_NO_GPUS);
    return true;
}

static bool is_equal(const char *entry, void *assignment)
{
    return strcmp(entry, assignment) == 0;
}

/* The leader is the oldest ancestor that started with the job's id, or else the parent. */
struct process_id batch_leader(void)
{
    const struct system *system = find_system();
    char assignment[2 * BATCH_ID_SIZE];
    struct process above;

    if (!system || process_read(getppid(), &above) < 0)
        return (struct process_id){.pid = system ? getppid() : 0};

    struct process_id leader = above.id;
    snprintf(assignment, sizeof assignment, "%s=%s", system->job, variables_get(system->job));
    while (process_ascend(&above)) {
        if (process_search(above.id.pid, "environ", is_equal, assignment))
            leader = above.id;
    }
    return leader;
}
