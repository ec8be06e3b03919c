#include "assigner/census.h"

#include "gpu/assumptions.h"

/* In a container NVML may give the host's pids, which look like those of ended processes. One that
 * stays listed for this long is taken to be such a stranger. */
#define MISSING_GRACE_NS (ASSUMED_RELEASE_MS * INT64_C(1000000))

#define ANCESTORS_MAX 128

struct count {
    const struct census *earlier;
    const struct jobs *jobs;
    const struct sched *sched;
    int64_t asked_at;
    GHashTable *members; /* by the pids that they are known to have; made when first needed */
};

static void index_process(GHashTable *members, struct process_id id, struct member *member)
{
    if (id.pid)
        g_hash_table_insert(members, GINT_TO_POINTER(id.pid), member);
}

static GHashTable *index_members(const struct jobs *jobs)
{
    GHashTable *members = g_hash_table_new(NULL, NULL);
    const struct job *job;

    QUEUE_FOREACH (job, &jobs->all) {
        for (const GList *link = job->members.head; link; link = link->next) {
            struct member *member = link->data;

            index_process(members, member->peer, member);
            index_process(members, member->keeper, member);
            index_process(members, member->program, member);
        }
    }
    return members;
}

static bool is_same(struct process_id a, struct process_id b)
{
    return a.pid == b.pid && a.started == b.started;
}

static const struct member *nearest_member(struct count *count, struct process process)
{
    if (!count->members)
        count->members = index_members(count->jobs);
    for (int depth = 0; depth < ANCESTORS_MAX; depth++) {
        const struct member *member =
            g_hash_table_lookup(count->members, GINT_TO_POINTER(process.id.pid));

        if (member && (is_same(member->peer, process.id) || is_same(member->keeper, process.id) ||
                       is_same(member->program, process.id)))
            return member;
        if (process.parent <= 0 || process_read(process.parent, &process) < 0)
            break;
    }
    return NULL;
}

static void classify_missing(const struct count *count, struct occupant *occupant)
{
    occupant->missing_since = count->asked_at;
    for (size_t i = 0; i < count->earlier->count; i++) {
        const struct occupant *earlier = &count->earlier->occupants[i];

        if (earlier->id.pid == occupant->id.pid && earlier->missing_since)
            occupant->missing_since = earlier->missing_since;
    }
    occupant->kind = count->asked_at - occupant->missing_since < MISSING_GRACE_NS
                         ? OCCUPANT_DEPARTED
                         : OCCUPANT_FOREIGN;
}

static void classify_living(struct count *count, struct process process, struct occupant *occupant)
{
    const struct member *member = nearest_member(count, process);

    if (!member) {
        occupant->kind = OCCUPANT_FOREIGN;
        return;
    }

    const struct job *job = member->job;
    struct sched_ticket ticket = sched_ticket(count->sched, job->id);
    bool granted = ticket.state == SCHED_GRANTED && gpu_set_has(ticket.gpus, occupant->gpu);

    /* A figure from before the job's release is not that of a bare context. */
    occupant->kind =
        granted || job->released_at > count->asked_at ? OCCUPANT_TENANT : OCCUPANT_RESIDENT;
    occupant->job = job->id;
    occupant->member = member->id;
    occupant->under_launcher = member->launcher;
}

static struct occupant classify(struct count *count, const struct survey_process *listed)
{
    struct process process;
    bool readable = process_read(listed->pid, &process) == 0;
    struct occupant occupant = {
        .id = process.id,
        .uid = readable ? process.uid : CONNECTION_NO_UID,
        .gpu = listed->gpu,
        .memory = listed->memory,
    };

    if (!readable && !process_exists(listed->pid))
        classify_missing(count, &occupant);
    else if (process.ended)
        occupant.kind = OCCUPANT_DEPARTED;
    else
        classify_living(count, process, &occupant);
    return occupant;
}

void census_update(struct census *census, const struct survey *survey, gpu_set gpus,
                   int64_t asked_at, const struct jobs *jobs, const struct sched *sched)
{
    struct count count = {census, jobs, sched, asked_at, NULL};
    struct census next = {g_new(struct occupant, census->count + survey->process_count + 1), 0};

    for (size_t i = 0; i < census->count; i++) {
        if (!gpu_set_has(gpus, census->occupants[i].gpu))
            next.occupants[next.count++] = census->occupants[i];
    }
    for (int i = 0; i < survey->process_count; i++)
        next.occupants[next.count++] = classify(&count, &survey->processes[i]);
    if (count.members)
        g_hash_table_destroy(count.members);
    census_clear(census);
    *census = next;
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
