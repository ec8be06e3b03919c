#include "assigner/census.h"

#include "common/clock.h"
#include "gpu/assumptions.h"
#include "gpu/mps.h"

/* In a container NVML may give the host's pids, which look like those of ended processes. One that
 * was of no job, and stays listed for this long, is taken to be such a stranger. */
#define MISSING_GRACE_NS (ASSUMED_RELEASE_MS * INT64_C(1000000))

struct count {
    const struct census *earlier;
    const struct jobs *jobs;
    const struct sched *sched;
    int64_t asked_at;
    GHashTable *members; /* by the pids that they are known to have; made when first needed */
};

static int rank(const struct member *member)
{
    return 2 * !member->launcher +
           (member->state == MEMBER_HOLDING || member->state == MEMBER_LEAVING);
}

static void index_process(GHashTable *members, struct process_id id, struct member *member)
{
    const struct member *known = g_hash_table_lookup(members, GINT_TO_POINTER(id.pid));

    /* One process may be several members. The one that has GPUs speaks for it, and a handle before
     * the agarun that started it. */
    if (id.pid && (!known || rank(member) >= rank(known)))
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

static const struct member *member_with_pid(struct count *count, pid_t pid)
{
    if (!count->members)
        count->members = index_members(count->jobs);
    return g_hash_table_lookup(count->members, GINT_TO_POINTER(pid));
}

/* An orphan has no member above it any more, and stays whose it was. */
static void find_owner(struct count *count, struct process process, struct occupant *occupant)
{
    bool found = false;

    do {
        const struct member *member = member_with_pid(count, process.id.pid);

        if (!member || !(process_is_same(member->peer, process.id) ||
                         process_is_same(member->keeper, process.id) ||
                         process_is_same(member->program, process.id)))
            continue;
        if (!found)
            occupant->job = member->job->id;
        if (!found && !member->launcher)
            occupant->asker = process.id;
        if (member->launcher) {
            occupant->launcher = member->id;
            return;
        }
        found = true;
    } while (process_ascend(&process));
}

static enum occupant_kind kind_of_missing(struct count *count, struct occupant *occupant)
{
    const struct member *member = member_with_pid(count, occupant->id.pid);

    if (member)
        occupant->job = member->job->id;
    if (!occupant->missing_since)
        occupant->missing_since = count->asked_at;
    return occupant->job || count->asked_at - occupant->missing_since < MISSING_GRACE_NS
               ? OCCUPANT_DEPARTED
               : OCCUPANT_FOREIGN;
}

static enum occupant_kind kind_of_living(const struct count *count, const struct occupant *occupant)
{
    const struct job *job = jobs_find(count->jobs, occupant->job);

    if (!job)
        return OCCUPANT_FOREIGN;

    struct sched_ticket ticket = sched_ticket(count->sched, job->id);
    bool granted = ticket.state == SCHED_GRANTED && gpu_set_has(ticket.gpus, occupant->gpu);

    /* A figure from before the job's release is not that of a bare context. */
    return granted || job->released_at > count->asked_at ? OCCUPANT_TENANT : OCCUPANT_RESIDENT;
}

/* What the last census knew of the process, whose start time is 0 if it is missing now. */
static struct occupant recall(const struct count *count, struct process_id id, int gpu)
{
    for (size_t i = 0; i < count->earlier->count; i++) {
        const struct occupant *earlier = &count->earlier->occupants[i];

        if (earlier->gpu == gpu && earlier->id.pid == id.pid &&
            (!id.started || id.started == earlier->id.started))
            return *earlier;
    }
    return (struct occupant){
        .id = id, .uid = CONNECTION_NO_UID, .gpu = gpu, .first_seen = clock_ns()};
}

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

static struct occupant classify(struct count *count, const struct survey_process *listed)
{
    struct process process;
    bool readable = process_read(listed->pid, &process) == 0;
    struct occupant occupant = recall(count, process.id, listed->gpu);

    occupant.memory = listed->memory;
    if (!readable && !process_exists(listed->pid)) {
        occupant.kind = kind_of_missing(count, &occupant);
        return occupant;
    }
    if (readable)
        occupant.uid = process.uid;
    if (!claim_mps_server(count, process, &occupant))
        find_owner(count, process, &occupant);
    occupant.kind = process.ended ? OCCUPANT_DEPARTED : kind_of_living(count, &occupant);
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
