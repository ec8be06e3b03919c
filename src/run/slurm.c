/* Slurm exports a step's number of shards, but not how many make a GPU. Only scontrol tells that:
 *
 *   Gres=gpu:a100:2(S:0-1),shard:a100:16(S:0-1)      the node's totals
 *   GresUsed=gpu:a100:0(IDX:N/A),shard:a100:3(3/4,0/12)   each GPU's, in releases after 22.05 */
#include "run/slurm.h"

#include <ctype.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/batch.h"
#include "common/demand.h"
#include "common/gpu_set.h"
#include "common/text.h"
#include "common/variables.h"

#define MOST_SHARDS QUANTITY_MILLION

struct node {
    bool described; /* scontrol has answered */
    uint64_t gpus;
    uint64_t shards;
    uint64_t shards_of[GPU_MAX];
    size_t listed; /* in shards_of */
};

/* Adds up the entries NAME[:TYPE]:COUNT[(SOCKETS)] that begin with `name`. */
static uint64_t total_of(const char *list, const char *name)
{
    uint64_t total = 0;

    for (const char *entry = list; (entry = strstr(entry, name)); entry += strlen(name)) {
        const char *count = memrchr(entry, ':', strcspn(entry, "(,"));
        char *unit;

        if (entry == list || entry[-1] == ',') {
            uint64_t value = strtoull(count + 1, &unit, 10);

            total += *unit == 'K' ? value << 10 : value;
        }
    }
    return total;
}

static void read_line(const char *line, struct node *node)
{
    const char *value = strchr(line, '=');

    if (text_starts_with(line, "Gres=")) {
        node->described = true;
        node->gpus = total_of(value + 1, "gpu:");
        node->shards = total_of(value + 1, "shard:");
    } else if (text_starts_with(line, "GresUsed=")) {
        for (const char *slash = value; (slash = strchr(slash + 1, '/'));) {
            if (isdigit((unsigned char)slash[1]) && node->listed < GPU_MAX)
                node->shards_of[node->listed++] = strtoull(slash + 1, NULL, 10);
        }
    }
}

static FILE *start_scontrol(char *name, pid_t *pid)
{
    char *words[] = {"scontrol", "--details", "show", "node", name, NULL};
    posix_spawn_file_actions_t streams;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return NULL;
    posix_spawn_file_actions_init(&streams);
    posix_spawn_file_actions_adddup2(&streams, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&streams, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    if (posix_spawnp(pid, words[0], &streams, NULL, words, environ) != 0)
        *pid = 0;
    posix_spawn_file_actions_destroy(&streams);
    close(ends[1]);
    return fdopen(ends[0], "r");
}

/* The result is empty if scontrol fails. */
static struct node describe_node(void)
{
    char *name = getenv("SLURMD_NODENAME");
    struct node node = {0};
    pid_t pid = 0;
    FILE *answer = name ? start_scontrol(name, &pid) : NULL;
    char line[4096];

    if (!answer)
        return node;
    while (fgets(line, sizeof line, answer))
        read_line(line + strspn(line, " "), &node);
    fclose(answer);
    if (pid)
        waitpid(pid, NULL, 0);
    return node;
}

/* Where it is not clear which figure is this GPU's, the largest makes the smallest share. */
static uint64_t shards_of_gpu(const struct node *node)
{
    uint64_t gpu = variables_number(slurm_is_in_step() ? "SLURM_STEP_GPUS" : "SLURM_JOB_GPUS");
    uint64_t most = 0;

    if (node->listed == node->gpus && gpu < node->listed)
        return node->shards_of[gpu];
    for (size_t i = 0; i < node->listed; i++)
        most = node->shards_of[i] > most ? node->shards_of[i] : most;
    return most || !node->gpus ? most : (node->shards + node->gpus - 1) / node->gpus;
}

static int find_shards_per_gpu(uint64_t *count, struct problem *problem)
{
    const char *given = variables_get(VAR_SHARDS_PER_GPU);

    if (given && quantity_parse_count(given, 1, MOST_SHARDS, count, problem) < 0)
        return problem_set(problem, VAR_SHARDS_PER_GPU ": %s", problem->text);
    if (!given) {
        struct node node = describe_node();

        *count = shards_of_gpu(&node);
    }
    if (!*count)
        return problem_set(problem, "'scontrol show node' does not tell how many shards make a "
                                    "GPU; put it on PATH, or set " VAR_SHARDS_PER_GPU);
    return 0;
}

/* The variable is like "2(x3),1": three nodes with two tasks each, then a node with one. */
static uint64_t tasks_on_node(void)
{
    const char *list = variables_get("SLURM_STEP_TASKS_PER_NODE");
    uint64_t position = variables_number("SLURM_NODEID");
    char item[32];

    while (text_next_item(&list, item, sizeof item)) {
        const char *times = strchr(item, 'x');
        uint64_t nodes = times ? strtoull(times + 1, NULL, 10) : 1;
        uint64_t tasks = strtoull(item, NULL, 10);

        if (position < nodes && tasks)
            return tasks;
        position -= nodes;
    }
    return 1;
}

int slurm_share(uint64_t *share, struct problem *problem)
{
    uint64_t shards = batch_shards();
    uint64_t per_gpu = 0;

    *share = 0;
    if (!shards)
        return 0;
    if (variables_number("SLURM_GPUS_ON_NODE") > 1)
        return problem_set(problem,
                           "this job's shards are on several GPUs, but a share must be on one; "
                           "ask Slurm for fewer, or for whole GPUs");
    if (find_shards_per_gpu(&per_gpu, problem) < 0)
        return -1;
    *share = (shards < per_gpu ? shards : per_gpu) * DEMAND_ONE_GPU / per_gpu / tasks_on_node();
    *share += !*share;
    return 0;
}

/* Unless srun binds them, the tasks on a node all see the whole step's GPUs. */
unsigned slurm_task_gpus(unsigned visible)
{
    bool bound = visible < variables_number("SLURM_GPUS_ON_NODE");

    return bound ? visible : (unsigned)(visible / tasks_on_node());
}

bool slurm_is_in_step(void)
{
    return variables_get("SLURM_STEP_GPUS") != NULL;
}

bool slurm_is_task(void)
{
    return slurm_is_in_step() && variables_number("SLURM_TASK_PID") == (uint64_t)getpid();
}

bool slurm_has_gpus(void)
{
    struct node node = describe_node();

    if (node.described || !getenv("SLURMD_NODENAME"))
        return node.gpus > 0;
    text_say("Slurm has given this job no GPU, and 'scontrol show node' fails, so AGA assumes that "
             "the node's GPUs belong to other jobs");
    return true;
}
