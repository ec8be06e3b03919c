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
#define CROWD 16 /* jobs, seated or in line */

static char *kind_of(const struct job *job)
{
    return g_strdup_printf("%d/%s", (int)job->uid, job->name);
}

/* Jobs of one user and one name are taken to be alike, as those of a sweep are. */
static uint64_t expected_memory(const struct seats *seats, const struct member *launcher)
{
    g_autofree char *kind = kind_of(launcher->job);
    uint64_t peak = GPOINTER_TO_SIZE(g_hash_table_lookup(seats->peaks, kind));

    return (peak ? peak : USUAL_MEMORY) + launcher->request.demand.memory;
}

static void remember_peak(struct seats *seats, const struct member *launcher)
{
    g_autofree char *kind = kind_of(launcher->job);
    uint64_t known = GPOINTER_TO_SIZE(g_hash_table_lookup(seats->peaks, kind));

    /* One that was not measured once it had asked for a GPU may not have been seen at its size. */
    if (!launcher->seat.grown || launcher->seat.peak <= known)
        return;
    if (g_hash_table_size(seats->peaks) >= KINDS_MAX)
        g_hash_table_remove_all(seats->peaks);
    g_hash_table_insert(seats->peaks, g_steal_pointer(&kind),
                        GSIZE_TO_POINTER(launcher->seat.peak));
}

static void measure(struct seats *seats)
{
    struct member *launcher;

    if (clock_ms() - seats->measured_at < MEASURE_MS)
        return;
    seats->measured_at = clock_ms();
    QUEUE_FOREACH (launcher, &seats->taken) {
        struct seat *seat = &launcher->seat;

        /* A job in another container, or hidden by /proc, stays at what was expected of it. */
        if (!launcher->keeper.pid)
            continue;

        struct usage usage = usage_of_tree(launcher->keeper.pid);
        seat->idle = seat->peak && usage.cpu_ticks == seat->cpu_ticks;
        seat->grown |= launcher->job->has_asked;
        seat->cpu_ticks = usage.cpu_ticks;
        seat->memory = usage.memory;
        seat->peak = MAX(seat->peak, usage.memory);
    }
}

/* An idle job gives up its cores, and the memory that it has not come to use. But a young one may
 * only be waiting for a file server or a lock, and a crowd of those would all grow at once. */
static void add_to_load(const struct seats *seats, struct host_load *load,
                        const struct member *launcher)
{
    const struct seat *seat = &launcher->seat;
    const struct job *job = launcher->job;
    bool falls_back = job_member(job, MEMBER_STANDBY) != NULL;
    bool waits = job_member(job, MEMBER_WAITING) != NULL;
    bool at_rest = !falls_back && (seat->idle || waits);
    bool young = clock_ms() - seat->since < START_UP_MS;
    bool crowded = seats->taken.length + seats->line.length > CROWD;
    bool may_grow = !at_rest || !seat->peak || (young && crowded && !waits);
    uint64_t memory = may_grow ? MAX(seat->peak, seat->expected) : seat->peak;

    if (!at_rest && seat->for_gpu && young && !job->has_asked) {
        load->starting++;
    } else {
        load->threads += at_rest ? 0 : seat->threads;
        load->memory += memory;
    }
    load->memory_spare -= MIN(load->memory_spare, memory - seat->memory);
}

static struct host_load find_load(const struct broker *broker)
{
    struct host_load load = {.memory_spare = usage_available_memory()};
    const struct member *launcher;

    GPU_SET_FOREACH (index, broker->cards.managed)
        load.gpus_in_use += sched_tenants(broker->sched, index) > 0;
    QUEUE_FOREACH (launcher, &broker->seats.taken) {
        if (sched_ticket(broker->sched, launcher->job->id).state != SCHED_GRANTED)
            add_to_load(&broker->seats, &load, launcher);
    }
    return load;
}

static void admit(struct broker *broker, struct member *launcher, struct host_load *load)
{
    struct seat *seat = &launcher->seat;

    g_queue_unlink(&broker->seats.line, &seat->link);
    g_queue_push_tail_link(&broker->seats.taken, &seat->link);
    seat->state = SEAT_TAKEN;
    seat->since = clock_ms();
    seat->threads = seat->reserved ? seat->reserved : host_threads(&broker->seats.budget, load);
    add_to_load(&broker->seats, load, launcher);
    log_line(LOG_DETAIL, "job %" PRIu64 " starts with %u threads", launcher->job->id,
             seat->threads);
    standing_tell_eligible(broker, launcher, launcher->request.eligible);
    jobs_touch(&broker->jobs, launcher->job);
}

/* Such a job does not wait for cores, or a sweep on the CPU would keep it from the queue for GPUs,
 * where priority and fair share count. */
static bool leads_its_user(const struct broker *broker, const struct job *job)
{
    const struct member *seated;

    QUEUE_FOREACH (seated, &broker->seats.taken) {
        if (seated->job->uid == job->uid && job_priority(seated->job) >= job_priority(job))
            return false;
    }
    return broker->policy.sched.adapts && !job->on_cpu;
}

/* Returns whether it has started. A job passes those before it if it has a GPU to go to, or if it
 * leads its user and takes no memory that the first is waiting for. */
static bool consider(struct broker *broker, struct member *launcher, size_t place,
                     struct host_load *load)
{
    struct seat *seat = &launcher->seat;
    struct host_candidate candidate = {
        .memory = expected_memory(&broker->seats, launcher),
        .gpu_room = launcher->job->on_cpu ? 0 : sched_room_for(broker->sched, &launcher->request),
    };
    enum host_verdict verdict = host_judge(&broker->seats.budget, load, &candidate);
    const struct member *first = g_queue_peek_head(&broker->seats.line);
    bool leads = verdict == HOST_NO_CORES && (place == 1 || first->seat.verdict == HOST_NO_CORES) &&
                 leads_its_user(broker, launcher->job);
    bool has_cores = seat->reserved && verdict != HOST_NO_MEMORY;

    seat->expected = candidate.memory;
    seat->for_gpu = verdict == HOST_FOR_GPU;
    bool fits =
        verdict == HOST_FOR_GPU || leads || has_cores || (verdict == HOST_FOR_CPU && place == 1);

    /* Until the roll has been called, the load is not known. */
    if (fits && !broker->calling_roll) {
        admit(broker, launcher, load);
        return true;
    }
    seat->verdict = verdict;
    if (standing_is_news(seat->place, place) && !connection_is_behind(launcher->connection)) {
        seat->place = place;
        standing_tell_unseated(launcher);
    }
    return false;
}

static void review_soon(struct seats *seats)
{
    int64_t ms = CLAMP(REVIEW_MS * seats->line.length / LONG_LINE, REVIEW_MS, REVIEW_MS_MAX);

    if (seats->line.length && !evtimer_pending(seats->timer, NULL))
        timer_set_us(seats->timer, ms * 1000);
}

static int compare_launchers(const void *first, const void *second, void *by_turn)
{
    const struct member *a = first;
    const struct member *b = second;

    if (a->job->priority != b->job->priority)
        return job_priority(b->job) - job_priority(a->job);
    if (by_turn && a->seat.turn != b->seat.turn)
        return a->seat.turn < b->seat.turn ? -1 : 1;
    return (a->id > b->id) - (a->id < b->id);
}

static void count_turns(GHashTable *counts, const GQueue *launchers)
{
    struct member *launcher;

    QUEUE_FOREACH (launcher, launchers) {
        void *user = GUINT_TO_POINTER(launcher->job->uid);

        launcher->seat.turn = GPOINTER_TO_UINT(g_hash_table_lookup(counts, user));
        g_hash_table_insert(counts, user, GUINT_TO_POINTER(launcher->seat.turn + 1));
    }
}

/* Higher priorities go first, and then users take turns. */
static void order_line(struct seats *seats)
{
    g_autoptr(GHashTable) counts = g_hash_table_new(NULL, NULL);

    g_queue_sort(&seats->line, compare_launchers, NULL);
    count_turns(counts, &seats->taken);
    count_turns(counts, &seats->line);
    g_queue_sort(&seats->line, compare_launchers, counts);
}

static void review(evutil_socket_t fd, short what, void *context)
{
    struct broker *broker = context;
    struct member *launcher;
    size_t place = 1;

    (void)fd;
    (void)what;
    measure(&broker->seats);
    if (broker->policy.sched.adapts)
        order_line(&broker->seats);

    struct host_load load = find_load(broker);
    QUEUE_FOREACH (launcher, &broker->seats.line)
        place += !consider(broker, launcher, place, &load);
    review_soon(&broker->seats);
}

/* So that a seat does not stand empty until a long line's next review. */
static void admit_from_front(struct broker *broker)
{
    struct host_load load = find_load(broker);
    struct member *launcher;

    QUEUE_FOREACH (launcher, &broker->seats.line) {
        if (!consider(broker, launcher, 1, &load))
            break;
    }
}

void seats_open(struct broker *broker)
{
    const struct assigner_settings *settings = broker->settings;

    broker->seats = (struct seats){
        .budget.cores = settings->cpu_cores ? settings->cpu_cores : usage_host_cores(),
        .budget.memory = settings->cpu_memory ? settings->cpu_memory : usage_host_memory() / 2,
        .peaks = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .timer = evtimer_new(broker->base, review, broker),
    };
}

void seats_close(struct broker *broker)
{
    event_free(broker->seats.timer);
    g_hash_table_destroy(broker->seats.peaks);
}

void seats_request(struct broker *broker, struct member *launcher, unsigned reserved)
{
    struct seats *seats = &broker->seats;
    const struct member *last = g_queue_peek_tail(&seats->line);

    launcher->seat =
        (struct seat){.state = SEAT_WANTED, .reserved = reserved, .link.data = launcher};
    g_queue_push_tail_link(&seats->line, &launcher->seat.link);
    if (last && !reserved) {
        /* What has come free since the last review is for those who were in line already. */
        launcher->seat.verdict = last->seat.verdict;
        launcher->seat.place = seats->line.length;
        standing_tell_unseated(launcher);
    } else {
        struct host_load load = find_load(broker);

        consider(broker, launcher, seats->line.length, &load);
    }
    review_soon(seats);
}

void seats_restore(struct broker *broker, struct member *launcher, unsigned threads)
{
    launcher->seat = (struct seat){.state = SEAT_TAKEN,
                                   .since = launcher->job->began_at,
                                   .threads = threads,
                                   .expected = expected_memory(&broker->seats, launcher),
                                   .link.data = launcher};
    g_queue_push_tail_link(&broker->seats.taken, &launcher->seat.link);
}

void seats_leave(struct broker *broker, struct member *member)
{
    struct seats *seats = &broker->seats;
    bool was_seated = member->seat.state == SEAT_TAKEN;

    if (member->seat.state == SEAT_NONE)
        return;
    g_queue_unlink(was_seated ? &seats->taken : &seats->line, &member->seat.link);
    member->seat.state = SEAT_NONE;
    remember_peak(seats, member);
    if (was_seated && seats->line.length > LONG_LINE)
        admit_from_front(broker);
}
