#include "broker/jobs/owners.h"

static int rank(const struct member *member)
{
    return 2 * !member->launcher + member_has_gpus(member);
}

static const struct member *member_with_pid(const struct owners *owners, pid_t pid)
{
    return g_hash_table_lookup(owners->by_pid, GINT_TO_POINTER(pid));
}

static void index_process(struct owners *owners, struct process_id id, struct member *member)
{
    const struct member *known = member_with_pid(owners, id.pid);

    /* One process may be several members. Prefer a handle to the agarun that started it, and then a
     * member that has GPUs. */
    if (id.pid && (!known || rank(member) >= rank(known)))
        g_hash_table_insert(owners->by_pid, GINT_TO_POINTER(id.pid), member);
}

static void index_member(struct owners *owners, struct member *member)
{
    index_process(owners, member->peer, member);
    index_process(owners, member->keeper, member);
    index_process(owners, member->program, member);
    if (member->peer.started && member->launcher && member_has_gpus(member))
        g_ptr_array_add(owners->holders, member);
    else if (!member->peer.started && (member_has_gpus(member) || member->job->grant.visited))
        g_ptr_array_add(owners->unseen, member);
}

void owners_open(struct owners *owners, const struct jobs *jobs)
{
    const struct job *job;

    *owners = (struct owners){jobs->sched, g_hash_table_new(NULL, NULL), g_ptr_array_new(),
                              g_ptr_array_new()};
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

void owners_trace(const struct owners *owners, struct process process, struct gpu_process *entry)
{
    bool found = false;

    do {
        const struct member *member = member_with_pid(owners, process.id.pid);

        if (!member || !(process_is_same(member->peer, process.id) ||
                         process_is_same(member->keeper, process.id) ||
                         process_is_same(member->program, process.id)))
            continue;
        entry->tie = TIE_DESCENT;
        if (!found)
            entry->job = member->job->id;
        if (!found && !member->launcher)
            entry->asker = process.id;
        if (member->launcher) {
            entry->launcher = member->id;
            return;
        }
        found = true;
    } while (process_ascend(&process));
}

void owners_trace_missing(const struct owners *owners, struct gpu_process *entry)
{
    const struct member *member = member_with_pid(owners, entry->id.pid);

    if (member)
        entry->job = member->job->id;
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

/* A releasing launcher that has a blocker has no program left that could start a container. */
static bool could_have_started(const struct owners *owners, const struct member *launcher,
                               const struct gpu_process *entry)
{
    const struct container *container = &entry->container;

    return is_granted(owners, launcher->job, entry->gpu) &&
           (launcher->state == MEMBER_HOLDING || !launcher->blocker.pid) &&
           start_of(launcher) <= container->root.started &&
           (container->starter == 0 || container->starter == launcher->job->spec.uid);
}

/* The likeliest owner is a job with no process on a GPU yet, and among those the latest to
 * start. */
static uint64_t likelihood(const struct member *launcher, const struct gpu_process *others,
                           size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (others[i].job == launcher->job->id)
            return start_of(launcher);
    }
    return start_of(launcher) | UINT64_C(1) << 63;
}

static bool follow_sibling(struct gpu_process *entry, const struct gpu_process *others,
                           size_t count)
{
    for (const struct gpu_process *other = others; other < others + count; other++) {
        if ((other->tie == TIE_CONTAINER || other->tie == TIE_GUESS) &&
            process_is_same(other->container.root, entry->container.root)) {
            entry->tie = other->tie;
            entry->job = other->job;
            entry->launcher = other->launcher;
            return true;
        }
    }
    return false;
}

void owners_trace_container(const struct owners *owners, struct gpu_process *entry,
                            const struct gpu_process *others, size_t count)
{
    const struct member *best = NULL;
    bool rivals = false;

    if (!entry->container.root.pid || follow_sibling(entry, others, count))
        return;
    for (unsigned i = 0; i < owners->holders->len; i++) {
        const struct member *launcher = owners->holders->pdata[i];

        if (!could_have_started(owners, launcher, entry))
            continue;
        rivals |= best && best->job != launcher->job;
        if (!best || likelihood(launcher, others, count) > likelihood(best, others, count))
            best = launcher;
    }
    if (!best)
        return;
    entry->tie = rivals ? TIE_GUESS : TIE_CONTAINER;
    entry->job = best->job->id;
    entry->launcher = best->id;
}

/* What the process would be if it belonged to this job. Once the job is releasing, the process must
 * be gone or count as foreign; either way the GPU waits for it. */
static enum gpu_process_kind kind_under(const struct owners *owners, const struct job *job,
                                        const struct gpu_process *entry)
{
    bool known = entry->tie == TIE_TIMING;
    bool came_later = entry->first_seen / 1000000 >= job->grant.granted_at;

    if (!(known || came_later) || job_member(job, MEMBER_RELEASING))
        return GPU_PROCESS_FOREIGN;
    if (is_granted(owners, job, entry->gpu))
        return GPU_PROCESS_HOLDER;
    return gpu_set_has(job->grant.visited, entry->gpu) &&
                   (known || entry->first_seen < job->grant.released_at + ACTIVITY_LAG_NS)
               ? GPU_PROCESS_RESIDENT
               : GPU_PROCESS_FOREIGN;
}

enum gpu_process_kind owners_presume(const struct owners *owners, struct gpu_process *entry)
{
    enum gpu_process_kind kind = GPU_PROCESS_FOREIGN;
    uint64_t owner = 0;
    bool rivals = false;

    for (unsigned i = 0; i < owners->unseen->len; i++) {
        const struct job *job = ((const struct member *)owners->unseen->pdata[i])->job;
        enum gpu_process_kind own = kind_under(owners, job, entry);

        if (own == GPU_PROCESS_FOREIGN)
            continue;
        rivals |= owner && owner != job->id;
        owner = job->id;
        if (kind != GPU_PROCESS_HOLDER)
            kind = own;
    }
    entry->tie = owner ? TIE_TIMING : TIE_DESCENT;
    entry->job = rivals ? 0 : owner;
    return kind;
}
