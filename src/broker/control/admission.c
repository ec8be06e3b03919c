#include "broker/control/admission.h"

#include <inttypes.h>

#include "broker/base/log.h"
#include "broker/base/usage.h"
#include "broker/jobs/notify.h"
#include "common/clock.h"

#define REVIEW_MS 100
#define LONG_LINE 250 /* which is reviewed less often, in proportion */
#define REVIEW_MS_MAX 2000
#define MEASURE_MS 500
#define START_UP_MS 30000 /* after which a job that has not asked for a GPU is not about to */
#define USUAL_MEMORY (UINT64_C(2) << 30) /* of a job whose like has not been seen to its end */
#define KINDS_MAX 1024
#define MANY_JOBS 16 /* jobs, seated or in line */

static char *kind_of(const struct job *job)
{
    return g_strdup_printf("%d/%s", (int)job->uid, job->name);
}

/* Jobs of one user and one name are taken to be alike, as those of a sweep are. */
static uint64_t expected_memory(const struct admission *admission, const struct member *launcher)
{
    g_autofree char *kind = kind_of(launcher->job);
    uint64_t peak = GPOINTER_TO_SIZE(g_hash_table_lookup(admission->peaks, kind));

    return (peak ? peak : USUAL_MEMORY) + launcher->request.demand.memory;
}

static void remember_peak(struct admission *admission, const struct member *launcher)
{
    g_autofree char *kind = kind_of(launcher->job);
    uint64_t known = GPOINTER_TO_SIZE(g_hash_table_lookup(admission->peaks, kind));

    /* One that was not measured once it had asked for a GPU may not have been seen at its size. */
    if (!launcher->admission.grown || launcher->admission.peak <= known)
        return;
    if (g_hash_table_size(admission->peaks) >= KINDS_MAX)
        g_hash_table_remove_all(admission->peaks);
    g_hash_table_insert(admission->peaks, g_steal_pointer(&kind),
                        GSIZE_TO_POINTER(launcher->admission.peak));
}

static void measure(struct admission *admission)
{
    struct member *launcher;

    if (clock_ms() - admission->measured_at < MEASURE_MS)
        return;
    admission->measured_at = clock_ms();
    QUEUE_FOREACH (launcher, &admission->taken) {
        struct admission_entry *entry = &launcher->admission;

        /* A job in another container, or hidden by /proc, stays at what was expected of it. */
        if (!launcher->keeper.pid)
            continue;

        struct usage usage = usage_of_tree(launcher->keeper.pid);
        entry->idle = entry->peak && usage.cpu_ticks == entry->cpu_ticks;
        entry->grown |= launcher->job->has_asked;
        entry->cpu_ticks = usage.cpu_ticks;
        entry->memory = usage.memory;
        entry->peak = MAX(entry->peak, usage.memory);
    }
}

/* An idle job gives up its cores, and the memory that it has not come to use. But a young one may
 * only be waiting for a file server or a lock, and a crowd of those would all grow at once. */
static void add_to_load(const struct admission *admission, struct host_load *load,
                        const struct member *launcher)
{
    const struct admission_entry *entry = &launcher->admission;
    const struct job *job = launcher->job;
    bool falls_back = job_member(job, MEMBER_STANDBY) != NULL;
    bool waits = job_member(job, MEMBER_WAITING) != NULL;
    bool at_rest = !falls_back && (entry->idle || waits);
    bool young = clock_ms() - entry->since < START_UP_MS;
    bool many = admission->taken.length + admission->line.length > MANY_JOBS;
    bool may_grow = !at_rest || !entry->peak || (young && many && !waits);
    uint64_t memory = may_grow ? MAX(entry->peak, entry->expected) : entry->peak;

    if (!at_rest && entry->for_gpu && young && !job->has_asked) {
        load->starting++;
    } else {
        load->threads += at_rest ? 0 : entry->threads;
        load->memory += memory;
    }
    load->memory_spare -= MIN(load->memory_spare, memory - entry->memory);
}

static struct host_load find_load(const struct broker *broker)
{
    struct host_load load = {.memory_spare = usage_available_memory()};
    const struct member *launcher;

    GPU_SET_FOREACH (index, broker->cards.managed)
        load.gpus_in_use += sched_holder_count(broker->sched, index) > 0;
    QUEUE_FOREACH (launcher, &broker->admission.taken) {
        if (sched_ticket(broker->sched, launcher->job->id).state != SCHED_GRANTED)
            add_to_load(&broker->admission, &load, launcher);
    }
    return load;
}

static void admit(struct broker *broker, struct member *launcher, struct host_load *load)
{
    struct admission_entry *entry = &launcher->admission;

    g_queue_unlink(&broker->admission.line, &entry->link);
    g_queue_push_tail_link(&broker->admission.taken, &entry->link);
    entry->state = ADMISSION_GIVEN;
    entry->since = clock_ms();
    entry->threads =
        entry->reserved ? entry->reserved : host_threads(&broker->admission.budget, load);
    add_to_load(&broker->admission, load, launcher);
    log_line(LOG_DETAIL, "job %" PRIu64 " starts with %u threads", launcher->job->id,
             entry->threads);
    notify_eligible(broker, launcher, launcher->request.eligible);
    jobs_touch(&broker->jobs, launcher->job);
}

/* Such a job does not wait for cores, or a sweep on the CPU would keep it from the queue for GPUs,
 * where priority and fair share count. */
static bool leads_its_user(const struct broker *broker, const struct job *job)
{
    const struct member *admitted;

    QUEUE_FOREACH (admitted, &broker->admission.taken) {
        if (admitted->job->uid == job->uid && job_priority(admitted->job) >= job_priority(job))
            return false;
    }
    return broker->policy.sched.adapts && !job->on_cpu;
}

/* Returns whether it has started. A job passes those before it if it has a GPU to go to, or if it
 * leads its user and takes no memory that the first is waiting for. */
static bool consider(struct broker *broker, struct member *launcher, size_t place,
                     struct host_load *load)
{
    struct admission_entry *entry = &launcher->admission;
    struct host_candidate candidate = {
        .memory = expected_memory(&broker->admission, launcher),
        .gpu_room = launcher->job->on_cpu ? 0 : sched_room_for(broker->sched, &launcher->request),
    };
    enum host_verdict verdict = host_judge(&broker->admission.budget, load, &candidate);
    const struct member *first = g_queue_peek_head(&broker->admission.line);
    bool leads = verdict == HOST_NO_CORES &&
                 (place == 1 || first->admission.verdict == HOST_NO_CORES) &&
                 leads_its_user(broker, launcher->job);
    bool has_cores = entry->reserved && verdict != HOST_NO_MEMORY;

    entry->expected = candidate.memory;
    entry->for_gpu = verdict == HOST_FOR_GPU;
    bool fits =
        verdict == HOST_FOR_GPU || leads || has_cores || (verdict == HOST_FOR_CPU && place == 1);

    /* Until the roll has been called, the load is not known. */
    if (fits && !broker->registering) {
        admit(broker, launcher, load);
        return true;
    }
    entry->verdict = verdict;
    if (notify_is_news(entry->place, place) && !connection_is_behind(launcher->connection)) {
        entry->place = place;
        notify_pending(launcher);
    }
    return false;
}

static void review_soon(struct admission *admission)
{
    int64_t ms = CLAMP(REVIEW_MS * admission->line.length / LONG_LINE, REVIEW_MS, REVIEW_MS_MAX);

    if (admission->line.length && !evtimer_pending(admission->timer, NULL))
        timer_set_us(admission->timer, ms * 1000);
}

static int compare_launchers(const void *first, const void *second, void *by_turn)
{
    const struct member *a = first;
    const struct member *b = second;

    if (a->job->priority != b->job->priority)
        return job_priority(b->job) - job_priority(a->job);
    if (by_turn && a->admission.turn != b->admission.turn)
        return a->admission.turn < b->admission.turn ? -1 : 1;
    return (a->id > b->id) - (a->id < b->id);
}

static void count_turns(GHashTable *counts, const GQueue *launchers)
{
    struct member *launcher;

    QUEUE_FOREACH (launcher, launchers) {
        void *user = GUINT_TO_POINTER(launcher->job->uid);

        launcher->admission.turn = GPOINTER_TO_UINT(g_hash_table_lookup(counts, user));
        g_hash_table_insert(counts, user, GUINT_TO_POINTER(launcher->admission.turn + 1));
    }
}

/* Higher priorities go first, and then users take turns. */
static void sort_line(struct admission *admission)
{
    g_autoptr(GHashTable) counts = g_hash_table_new(NULL, NULL);

    g_queue_sort(&admission->line, compare_launchers, NULL);
    count_turns(counts, &admission->taken);
    count_turns(counts, &admission->line);
    g_queue_sort(&admission->line, compare_launchers, counts);
}

static void review(evutil_socket_t fd, short what, void *context)
{
    struct broker *broker = context;
    struct member *launcher;
    size_t place = 1;

    (void)fd;
    (void)what;
    measure(&broker->admission);
    if (broker->policy.sched.adapts)
        sort_line(&broker->admission);

    struct host_load load = find_load(broker);
    QUEUE_FOREACH (launcher, &broker->admission.line)
        place += !consider(broker, launcher, place, &load);
    review_soon(&broker->admission);
}

/* So that a seat does not stand empty until a long line's next review. */
static void admit_from_front(struct broker *broker)
{
    struct host_load load = find_load(broker);
    struct member *launcher;

    QUEUE_FOREACH (launcher, &broker->admission.line) {
        if (!consider(broker, launcher, 1, &load))
            break;
    }
}

void admission_open(struct broker *broker)
{
    const struct broker_settings *settings = broker->settings;

    broker->admission = (struct admission){
        .budget.cores = settings->cpu_cores ? settings->cpu_cores : usage_host_cores(),
        .budget.memory = settings->cpu_memory ? settings->cpu_memory : usage_host_memory() / 2,
        .peaks = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .timer = evtimer_new(broker->base, review, broker),
    };
}

void admission_close(struct broker *broker)
{
    event_free(broker->admission.timer);
    g_hash_table_destroy(broker->admission.peaks);
}

void admission_request(struct broker *broker, struct member *launcher, unsigned reserved)
{
    struct admission *admission = &broker->admission;
    const struct member *last = g_queue_peek_tail(&admission->line);

    launcher->admission = (struct admission_entry){
        .state = ADMISSION_WANTED, .reserved = reserved, .link.data = launcher};
    g_queue_push_tail_link(&admission->line, &launcher->admission.link);
    if (last && !reserved) {
        /* What has come free since the last review is for those who were in line already. */
        launcher->admission.verdict = last->admission.verdict;
        launcher->admission.place = admission->line.length;
        notify_pending(launcher);
    } else {
        struct host_load load = find_load(broker);

        consider(broker, launcher, admission->line.length, &load);
    }
    review_soon(admission);
}

void admission_restore(struct broker *broker, struct member *launcher, unsigned threads)
{
    launcher->admission =
        (struct admission_entry){.state = ADMISSION_GIVEN,
                                 .since = launcher->job->began_at,
                                 .threads = threads,
                                 .expected = expected_memory(&broker->admission, launcher),
                                 .link.data = launcher};
    g_queue_push_tail_link(&broker->admission.taken, &launcher->admission.link);
}

void admission_leave(struct broker *broker, struct member *member)
{
    struct admission *admission = &broker->admission;
    bool was_admitted = member->admission.state == ADMISSION_GIVEN;

    if (member->admission.state == ADMISSION_NONE)
        return;
    g_queue_unlink(was_admitted ? &admission->taken : &admission->line, &member->admission.link);
    member->admission.state = ADMISSION_NONE;
    remember_peak(admission, member);
    if (was_admitted && admission->line.length > LONG_LINE)
        admit_from_front(broker);
}
