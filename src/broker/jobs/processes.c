#include "broker/jobs/processes.h"

#include "broker/jobs/owners.h"
#include "common/clock.h"
#include "gpu/assumptions.h"
#include "gpu/mps.h"

/* In a container NVML may give the host's pids, which look like those of ended processes. One that
 * was of no job, and stays listed for this long, is taken to be such a stranger. */
#define MISSING_GRACE_NS (ASSUMED_RELEASE_MS * INT64_C(1000000))

struct count {
    struct census *census;
    const struct jobs *jobs;
    const struct sched *sched;
    int64_t asked_at;
    struct owners owners;
};

const struct member *census_mps_member(const struct jobs *jobs, const struct sched *sched, int gpu,
                                       const struct member *except)
{
    const struct job *job;

    QUEUE_FOREACH (job, &jobs->all) {
        for (const GList *link = job->members.head; link; link = link->next) {
            const struct member *member = link->data;

            if (member != except && member->request.club &&
                (member->state == MEMBER_HOLDING || member->state == MEMBER_LEAVING) &&
                gpu_set_has(sched_ticket(sched, job->id).gpus, gpu))
                return member;
        }
    }
    return NULL;
}

/* An MPS server is below no job's keeper. Its warden may be killed, so it is remembered. */
static bool claim_mps_server(const struct count *count, struct process process,
                             struct occupant *occupant)
{
    const struct member *member = NULL;

    occupant->mps_server = occupant->mps_server || mps_is_under_warden(process);
    if (occupant->mps_server)
        member = census_mps_member(count->jobs, count->sched, occupant->gpu, NULL);
    if (member)
        occupant->job = member->job->id;
    return member;
}

static enum occupant_kind kind_of_missing(const struct count *count, struct occupant *occupant)
{
    if (!occupant->missing_since)
        occupant->missing_since = count->asked_at;
    return occupant->job || count->asked_at - occupant->missing_since < MISSING_GRACE_NS
               ? OCCUPANT_DEPARTED
               : OCCUPANT_FOREIGN;
}

static enum occupant_kind kind_of_member(const struct count *count, const struct job *job,
                                         struct occupant *occupant)
{
    struct sched_ticket ticket = sched_ticket(count->sched, job->id);

    /* A figure from before the job's release is not that of a bare context. */
    if ((ticket.state == SCHED_GRANTED && gpu_set_has(ticket.gpus, occupant->gpu)) ||
        job->released_at > count->asked_at) {
        occupant->entitled_at = clock_ns();
        return OCCUPANT_TENANT;
    }
    if (gpu_set_has(job->visited, occupant->gpu))
        occupant->entitled_at = MAX(occupant->entitled_at, job->released_at);
    return OCCUPANT_RESIDENT;
}

void census_note_release(struct census *census, const struct job *job, gpu_set gpus)
{
    const struct member *member;

    QUEUE_FOREACH (member, &job->members) {
        if (!member->launcher)
            census->releases[census->release_count++ % CENSUS_RELEASES] =
                (struct census_release){member->peer, gpus, clock_ns()};
    }
}

/* Returns 0 if it has not, or not lately. */
static int64_t when_released(const struct census *census, struct process_id process, int gpu)
{
    int64_t latest = 0;

    for (size_t i = 0; i < CENSUS_RELEASES; i++) {
        const struct census_release *release = &census->releases[i];

        if (process_is_same(release->process, process) && gpu_set_has(release->gpus, gpu))
            latest = MAX(latest, release->at);
    }
    return latest;
}

static enum occupant_kind kind_of_living(const struct count *count, struct occupant *occupant)
{
    const struct job *job = jobs_find(count->jobs, occupant->job);

    if (job)
        return kind_of_member(count, job, occupant);
    /* Such as doctor's, whose job does not ask for MPS. */
    if (occupant->mps_server && sched_tenants(count->sched, occupant->gpu)) {
        occupant->entitled_at = clock_ns();
        return OCCUPANT_TENANT;
    }
    occupant->entitled_at =
        MAX(occupant->entitled_at, when_released(count->census, occupant->id, occupant->gpu));
    /* Its job has just ended, and may have had the GPU to the last. */
    if (occupant->job && occupant->kind != OCCUPANT_FOREIGN && !occupant_has_strayed(occupant))
        occupant->entitled_at = clock_ns();
    return OCCUPANT_FOREIGN;
}

static enum occupant_kind kind_by_timing(const struct count *count, struct occupant *occupant)
{
    bool was_presumed = occupant->tie == TIE_TIMING;
    enum occupant_kind kind = owners_presume(&count->owners, occupant);
    const struct job *job = jobs_find(count->jobs, occupant->job);

    if (job)
        return kind_of_member(count, job, occupant);
    if (kind == OCCUPANT_TENANT)
        occupant->entitled_at = clock_ns();
    /* It may never have been any job's. */
    if (kind == OCCUPANT_FOREIGN && was_presumed)
        occupant->entitled_at = 0;
    return kind;
}

/* `process` is NULL if it is missing. */
static enum occupant_kind kind_of(const struct count *count, struct occupant *occupant,
                                  const struct process *process)
{
    bool unclaimed = !occupant->job && occupant->computes && !occupant->mps_server;
    enum occupant_kind kind = unclaimed || occupant->tie == TIE_TIMING
                                  ? kind_by_timing(count, occupant)
                                  : OCCUPANT_FOREIGN;

    if (kind != OCCUPANT_FOREIGN)
        return kind;
    if (!process)
        return kind_of_missing(count, occupant);
    return process->ended ? OCCUPANT_DEPARTED : kind_of_living(count, occupant);
}

/* What the last census knew of the process, whose start time is 0 if it is missing now. */
static struct occupant recall(const struct census *census, struct process process, int gpu)
{
    struct process_id id = process.id;
    int64_t now = clock_ns();

    for (size_t i = 0; i < census->count; i++) {
        const struct occupant *earlier = &census->occupants[i];

        if (earlier->gpu == gpu && earlier->id.pid == id.pid &&
            (!id.started || id.started == earlier->id.started))
            return *earlier;
    }
    return (struct occupant){
        .kind = OCCUPANT_FOREIGN,
        .id = id,
        .uid = CONNECTION_NO_UID,
        .container = container_of(process),
        .gpu = gpu,
        .activity = {.active_at = now},
        .first_seen = now,
    };
}

/* Finds whose the process is by descent. Returns false if it is missing. */
static bool identify(const struct count *count, const struct survey_process *listed,
                     struct process *process, struct occupant *occupant)
{
    bool readable = process_read(listed->pid, process) == 0;

    *occupant = recall(count->census, *process, listed->gpu);
    occupant->memory = listed->memory;
    occupant->computes = listed->computes;
    if (!readable && !process_exists(listed->pid)) {
        owners_trace_missing(&count->owners, occupant);
        return false;
    }
    if (readable) {
        occupant->uid = process->uid;
        g_strlcpy(occupant->name, process->name, sizeof occupant->name);
    }
    if (!claim_mps_server(count, *process, occupant))
        owners_trace(&count->owners, *process, occupant);
    return true;
}

/* A container's job is chosen by what the jobs have on the GPUs already, so that comes second. */
static void add_listed(struct count *count, const struct survey *survey, GArray *next)
{
    g_autofree struct process *processes = g_new(struct process, survey->process_count);
    g_autofree bool *present = g_new(bool, survey->process_count);
    unsigned first = next->len;

    g_array_set_size(next, first + (unsigned)survey->process_count);

    struct occupant *all = &g_array_index(next, struct occupant, 0);
    struct occupant *listed = all + first;

    for (int i = 0; i < survey->process_count; i++)
        present[i] = identify(count, &survey->processes[i], &processes[i], &listed[i]);
    for (int i = 0; i < survey->process_count; i++) {
        if (!listed[i].job && listed[i].computes)
            owners_trace_container(&count->owners, &listed[i], all, next->len);
        listed[i].kind = kind_of(count, &listed[i], present[i] ? &processes[i] : NULL);
    }
}

/* Whether its work could be that of any job on its GPU. */
static bool may_work_for_others(const struct occupant *occupant)
{
    return occupant->computes && (occupant->mps_server || occupant->kind == OCCUPANT_FOREIGN ||
                                  occupant->tie == TIE_GUESS || occupant->tie == TIE_TIMING);
}

/* `listed` are in the survey's order. */
static void note_sample(struct gpu_activity *gpu, const struct survey *survey, int index,
                        struct occupant *listed)
{
    struct activity_sample sample = activity_take_sample(gpu, survey, index, clock_ns());

    for (int i = 0; i < survey->process_count; i++) {
        if (listed[i].gpu == index &&
            activity_note(&listed[i].activity, &sample, &survey->processes[i]) &&
            may_work_for_others(&listed[i]))
            gpu->stirred_at = sample.at;
    }
}

static void credit_jobs(const struct census *census, const struct jobs *jobs)
{
    for (size_t i = 0; i < census->count; i++) {
        const struct occupant *occupant = &census->occupants[i];
        struct job *job = jobs_find(jobs, occupant->job);

        if (job && occupant->kind != OCCUPANT_RESIDENT)
            job->active_at = MAX(job->active_at, occupant->activity.active_at);
    }
}

void census_update(struct census *census, const struct survey *survey, gpu_set gpus,
                   int64_t asked_at, const struct jobs *jobs, const struct sched *sched)
{
    struct count count = {.census = census, .jobs = jobs, .sched = sched, .asked_at = asked_at};
    GArray *next = g_array_sized_new(FALSE, FALSE, sizeof(struct occupant), 1);

    for (size_t i = 0; i < census->count; i++) {
        if (!gpu_set_has(gpus, census->occupants[i].gpu))
            g_array_append_val(next, census->occupants[i]);
    }
    if (survey->process_count) {
        owners_open(&count.owners, jobs, sched);
        add_listed(&count, survey, next);
        owners_close(&count.owners);
    }
    g_free(census->occupants);
    census->count = next->len;
    census->occupants = (struct occupant *)g_array_free(next, FALSE);
    GPU_SET_FOREACH (index, gpus) {
        if (sched_tenants(sched, index))
            census->gpus[index].granted_at = clock_ns();
        if (gpu_set_has(survey->sampled, index))
            note_sample(&census->gpus[index], survey, index,
                        census->occupants + census->count - survey->process_count);
    }
    credit_jobs(census, jobs);
}

void census_clear(struct census *census)
{
    g_free(census->occupants);
    *census = (struct census){0};
}

gpu_set census_gpus_with(const struct census *census, enum occupant_kind kind)
{
    gpu_set gpus = 0;

    for (size_t i = 0; i < census->count; i++) {
        if (census->occupants[i].kind == kind)
            gpus |= gpu_set_of(census->occupants[i].gpu);
    }
    return gpus;
}

struct residents census_residents(const struct census *census, int gpu, uint64_t job)
{
    struct residents residents = {0};

    for (size_t i = 0; i < census->count; i++) {
        const struct occupant *occupant = &census->occupants[i];

        if (occupant->gpu != gpu)
            continue;
        residents.include_job |= occupant->job == job;
        if (occupant->kind != OCCUPANT_RESIDENT)
            continue;
        residents.memory += occupant->memory;
        residents.largest = MAX(residents.largest, occupant->memory);
    }
    return residents;
}
