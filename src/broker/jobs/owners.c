#include "broker/jobs/owners.h"

static bool has_gpus(const struct member *member)
{
    return member->state == MEMBER_HOLDING || member->state == MEMBER_LEAVING;
}

static int rank(const struct member *member)
{
    return 2 * !member->launcher + has_gpus(member);
}

static const struct member *member_with_pid(const struct owners *owners, pid_t pid)
{
    return g_hash_table_lookup(owners->by_pid, GINT_TO_POINTER(pid));
}

static void index_process(struct owners *owners, struct process_id id, struct member *member)
{
    const struct member *known = member_with_pid(owners, id.pid);

    /* One process may be several members. The one that has GPUs speaks for it, and a handle before
     * the agarun that started it. */
    if (id.pid && (!known || rank(member) >= rank(known)))
        g_hash_table_insert(owners->by_pid, GINT_TO_POINTER(id.pid), member);
}

static void index_member(struct owners *owners, struct member *member)
{
    index_process(owners, member->peer, member);
    index_process(owners, member->keeper, member);
    index_process(owners, member->program, member);
    if (member->peer.started && member->launcher && has_gpus(member))
        g_ptr_array_add(owners->holders, member);
    else if (!member->peer.started && (has_gpus(member) || member->job->visited))
        g_ptr_array_add(owners->unseen, member);
}

void owners_open(struct owners *owners, const struct jobs *jobs, const struct sched *sched)
{
    const struct job *job;

    *owners =
        (struct owners){sched, g_hash_table_new(NULL, NULL), g_ptr_array_new(), g_ptr_array_new()};
    QUEUE_FOREACH (job, &jobs->all) {
        for (const GList *link = job->members.head; link; link = link->next)
            index_member(owners, link->data);
    }
}

void owners_close(struct owners *owners)
{
    g_hash_table_destroy(owners->by_pid);
    g_ptr_array_unref(owners->holders);
    g_ptr_array_unref(owners->unseen);
}

void owners_trace(const struct owners *owners, struct process process, struct occupant *occupant)
{
    bool found = false;

    do {
        const struct member *member = member_with_pid(owners, process.id.pid);

        if (!member || !(process_is_same(member->peer, process.id) ||
                         process_is_same(member->keeper, process.id) ||
                         process_is_same(member->program, process.id)))
            continue;
        occupant->tie = TIE_DESCENT;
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

void owners_trace_missing(const struct owners *owners, struct occupant *occupant)
{
    const struct member *member = member_with_pid(owners, occupant->id.pid);

    if (member)
        occupant->job = member->job->id;
}

static bool is_granted(const struct owners *owners, const struct job *job, int gpu)
{
    struct sched_ticket ticket = sched_ticket(owners->sched, job->id);

    return ticket.state == SCHED_GRANTED && gpu_set_has(ticket.gpus, gpu);
}

static uint64_t start_of(const struct member *launcher)
{
    return MAX(launcher->keeper.started, launcher->peer.started);
}

/* One whose leaving has been looked into has no program left that could start anything. */
static bool could_have_started(const struct owners *owners, const struct member *launcher,
                               const struct occupant *occupant)
{
    const struct container *container = &occupant->container;

    return is_granted(owners, launcher->job, occupant->gpu) &&
           (launcher->state == MEMBER_HOLDING || !launcher->blocker.pid) &&
           start_of(launcher) <= container->root.started &&
           (container->starter == 0 || container->starter == launcher->job->uid);
}

/* A job with nothing on a GPU yet is the likelier, and then the one that began last. */
static uint64_t likelihood(const struct member *launcher, const struct occupant *others,
                           size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (others[i].job == launcher->job->id)
            return start_of(launcher);
    }
    return start_of(launcher) | UINT64_C(1) << 63;
}

static bool follow_sibling(struct occupant *occupant, const struct occupant *others, size_t count)
{
    for (const struct occupant *other = others; other < others + count; other++) {
        if ((other->tie == TIE_CONTAINER || other->tie == TIE_GUESS) &&
            process_is_same(other->container.root, occupant->container.root)) {
            occupant->tie = other->tie;
            occupant->job = other->job;
            occupant->launcher = other->launcher;
            return true;
        }
    }
    return false;
}

void owners_trace_container(const struct owners *owners, struct occupant *occupant,
                            const struct occupant *others, size_t count)
{
    const struct member *best = NULL;
    bool rivals = false;

    if (!occupant->container.root.pid || follow_sibling(occupant, others, count))
        return;
    for (unsigned i = 0; i < owners->holders->len; i++) {
        const struct member *launcher = owners->holders->pdata[i];

        if (!could_have_started(owners, launcher, occupant))
            continue;
        rivals |= best && best->job != launcher->job;
        if (!best || likelihood(launcher, others, count) > likelihood(best, others, count))
            best = launcher;
    }
    if (!best)
        return;
    occupant->tie = rivals ? TIE_GUESS : TIE_CONTAINER;
    occupant->job = best->job->id;
    occupant->launcher = best->id;
}

/* What the occupant would be, if it were this job's. Once the job is leaving, it must either be
 * gone or count as foreign, and either way the GPU waits for it. */
static enum occupant_kind kind_under(const struct owners *owners, const struct job *job,
                                     const struct occupant *occupant)
{
    bool known = occupant->tie == TIE_TIMING;
    bool came_later = occupant->first_seen / 1000000 >= job->granted_at;

    if (!(known || came_later) || job_member(job, MEMBER_LEAVING))
        return OCCUPANT_FOREIGN;
    if (is_granted(owners, job, occupant->gpu))
        return OCCUPANT_TENANT;
    return gpu_set_has(job->visited, occupant->gpu) &&
                   (known || occupant->first_seen < job->released_at + ACTIVITY_LAG_NS)
               ? OCCUPANT_RESIDENT
               : OCCUPANT_FOREIGN;
}

enum occupant_kind owners_presume(const struct owners *owners, struct occupant *occupant)
{
    enum occupant_kind kind = OCCUPANT_FOREIGN;
    uint64_t owner = 0;
    bool rivals = false;

    for (unsigned i = 0; i < owners->unseen->len; i++) {
        const struct job *job = ((const struct member *)owners->unseen->pdata[i])->job;
        enum occupant_kind own = kind_under(owners, job, occupant);

        if (own == OCCUPANT_FOREIGN)
            continue;
        rivals |= owner && owner != job->id;
        owner = job->id;
        if (kind != OCCUPANT_TENANT)
            kind = own;
    }
    occupant->tie = owner ? TIE_TIMING : TIE_DESCENT;
    occupant->job = rivals ? 0 : owner;
    return kind;
}
