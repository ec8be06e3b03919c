#include "sched/host.h"

#define LOADER_CORES 2 /* kept for each GPU that is in use, to feed it */
#define FEWEST_THREADS 4
#define MOST_JOBS_OF_MANY_THREADS 4

static unsigned less(unsigned a, unsigned b)
{
    return a > b ? a - b : 0;
}

static unsigned cores_for_cpu_jobs(const struct host_budget *budget, const struct host_load *load)
{
    return less(budget->cores, LOADER_CORES * (load->gpus_in_use + load->starting));
}

/* The first job without a GPU always starts, or a small host would run nothing. */
enum host_verdict host_judge(const struct host_budget *budget, const struct host_load *load,
                             const struct host_candidate *candidate)
{
    if (load->memory && candidate->memory > load->memory_spare)
        return HOST_NO_MEMORY;
    if (load->starting < candidate->gpu_room)
        return HOST_FOR_GPU;
    if (load->memory && load->memory + candidate->memory > budget->memory)
        return HOST_NO_MEMORY;
    if (load->threads && load->threads >= cores_for_cpu_jobs(budget, load))
        return HOST_NO_CORES;
    return HOST_FOR_CPU;
}

/* A quarter of the cores each: more threads gain little, and others may come. */
unsigned host_threads(const struct host_budget *budget, const struct host_load *load)
{
    unsigned cores = cores_for_cpu_jobs(budget, load);
    unsigned left = less(cores, load->threads);
    unsigned share = cores / MOST_JOBS_OF_MANY_THREADS;

    if (share < FEWEST_THREADS)
        share = FEWEST_THREADS;
    if (share > left)
        share = left;
    return share ? share : 1;
}
