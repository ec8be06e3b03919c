#include "broker/control/admission.h"

#include <inttypes.h>

#include "broker/base/log.h"
#include "broker/base/usage.h"
#include "broker/jobs/notify.h"
#include "common/clock.h"

#define MEASURE_MS 500

static void update_facts(const struct broker *broker, struct admission_job *entry)
{
    const struct member *launcher = entry->owner;
    const struct job *job = launcher->job;

    entry->facts = (struct admission_facts){
        .arrival = launcher->id,
        .user = job->spec.uid,
        .name = job->spec.name,
        .priority = job_priority(job),
        .memory = launcher->request.demand.memory,
        .cpu_only = job->lifecycle.on_cpu,
        .has_asked = job->lifecycle.has_asked,
        .falls_back = job_member(job, MEMBER_STANDBY),
        .waits = job_member(job, MEMBER_WAITING),
        .granted = sched_ticket(broker->sched, job->id).state == SCHED_GRANTED,
    };
}

static void measure(struct broker *broker)
{
    struct admission_job *entry;

    if (clock_ms() - broker->admission_measured_at < MEASURE_MS)
        return;
    broker->admission_measured_at = clock_ms();
    QUEUE_FOREACH (entry, &broker->admission.admitted) {
        const struct member *launcher = entry->owner;

        /* A job in another container, or hidden by /proc, keeps its expected figures. */
        if (!launcher->keeper.pid)
            continue;

        struct usage usage = usage_of_tree(launcher->keeper.pid);
        update_facts(broker, entry);
        admission_note_usage(entry, usage.cpu_ticks, usage.memory);
    }
}

static struct admission_round begin_round(const struct broker *broker)
{
    struct admission_round round = {.now = clock_ms(),
                                    .spare_memory = usage_available_memory(),
                                    .adapts = broker->policy.sched.adapts,
                                    .recovering = broker->registering};
    struct admission_job *entry;

    GPU_SET_FOREACH (index, broker->cards.managed)
        round.gpus_in_use += sched_holder_count(broker->sched, index) > 0;
    QUEUE_FOREACH (entry, &broker->admission.admitted)
        update_facts(broker, entry);
    admission_begin(&broker->admission, &round);
    return round;
}

/* Returns whether the job was admitted. */
static bool consider(struct broker *broker, struct admission_round *round,
                     struct admission_job *entry, size_t place)
{
    struct member *launcher = entry->owner;

    update_facts(broker, entry);
    if (admission_try(&broker->admission, round, entry, place,
                      sched_room_for(broker->sched, &launcher->request))) {
        log_line(LOG_DETAIL, "job %" PRIu64 " starts with %u threads", launcher->job->id,
                 entry->threads);
        notify_eligible(broker, launcher, launcher->request.eligible);
        jobs_touch(&broker->jobs, launcher->job);
        return true;
    }
    if (notify_is_news(entry->place, place) && !connection_is_behind(launcher->connection)) {
        entry->place = place;
        notify_pending(launcher);
    }
    return false;
}

static void review_soon(struct broker *broker)
{
    int64_t now = clock_ms();
    int64_t deadline = admission_deadline(&broker->admission, now);

    if (deadline != INT64_MAX && !evtimer_pending(broker->admission_timer, NULL))
        timer_set_us(broker->admission_timer, (deadline - now) * 1000);
}

static void review(evutil_socket_t fd, short what, void *context)
{
    struct broker *broker = context;
    struct admission_job *entry;
    size_t place = 1;

    (void)fd;
    (void)what;
    measure(broker);

    struct admission_round round = begin_round(broker);
    QUEUE_FOREACH (entry, &broker->admission.line)
        update_facts(broker, entry);
    if (round.adapts)
        admission_sort(&broker->admission);
    QUEUE_FOREACH (entry, &broker->admission.line)
        place += !consider(broker, &round, entry, place);
    review_soon(broker);
}

void admission_open(struct broker *broker)
{
    const struct broker_settings *settings = broker->settings;

    admission_init(&broker->admission,
                   settings->cpu_cores ? settings->cpu_cores : usage_host_cores(),
                   settings->cpu_memory ? settings->cpu_memory : usage_host_memory() / 2);
    broker->admission_timer = evtimer_new(broker->base, review, broker);
}

void admission_close(struct broker *broker)
{
    event_free(broker->admission_timer);
    admission_clear(&broker->admission);
}

void admission_request(struct broker *broker, struct member *launcher, unsigned reserved)
{
    struct admission_job *entry = &launcher->admission;

    *entry = (struct admission_job){.owner = launcher, .reserved = reserved};
    if (admission_add(&broker->admission, entry)) {
        struct admission_round round = begin_round(broker);

        consider(broker, &round, entry, broker->admission.line.length);
    } else {
        entry->place = broker->admission.line.length;
        notify_pending(launcher);
    }
    review_soon(broker);
}

void admission_restore(struct broker *broker, struct member *launcher, unsigned threads)
{
    struct admission_job *entry = &launcher->admission;

    *entry = (struct admission_job){.owner = launcher};
    update_facts(broker, entry);
    admission_add_running(&broker->admission, entry, threads, launcher->job->began_at);
}

void admission_leave(struct broker *broker, struct member *member)
{
    struct admission_job *entry = &member->admission;

    if (entry->state == ADMISSION_NONE)
        return;
    update_facts(broker, entry);
    if (!admission_remove(&broker->admission, entry))
        return;

    struct admission_round round = begin_round(broker);
    QUEUE_FOREACH (entry, &broker->admission.line) {
        if (!consider(broker, &round, entry, 1))
            break;
    }
}
