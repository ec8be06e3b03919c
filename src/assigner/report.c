#include "assigner/report.h"

#include <jansson.h>
#include <unistd.h>

#include "assigner/standing.h"
#include "assigner/swaps.h"
#include "common/clock.h"
#include "wire/priority.h"

/* Paths and the driver's words need not be UTF-8, and JSON must. */
static json_t *text_json(const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);

    return json_string(valid);
}

static json_t *uid_json(uid_t uid)
{
    return uid == CONNECTION_NO_UID ? json_null() : json_integer(uid);
}

static json_t *foreign_json(const struct broker *broker, int index)
{
    json_t *list = json_array();

    for (size_t i = 0; i < broker->census.count; i++) {
        const struct occupant *occupant = &broker->census.occupants[i];

        if (occupant->gpu == index && occupant->kind == OCCUPANT_FOREIGN)
            json_array_append_new(list, json_pack("{s:i, s:o, s:I}", "pid", occupant->id.pid, "uid",
                                                  uid_json(occupant->uid), "memory",
                                                  (json_int_t)occupant->memory));
    }
    return list;
}

static const char *gpu_state(const struct broker *broker, int index)
{
    const struct survey_gpu *gpu = &broker->cards.machine->gpus[index];

    if (gpu_set_has(broker->cards.inherited, index))
        return "inherited";
    if (gpu->prohibited)
        return "prohibited";
    return sched_tenants(broker->sched, index) ? "granted" : "free";
}

static json_t *gpu_json(const struct broker *broker, int index)
{
    const struct survey_gpu *gpu = &broker->cards.machine->gpus[index];
    json_t *object = json_object();

    json_object_set_new(object, "index", json_integer(index));
    json_object_set_new(object, "uuid", text_json(gpu->uuid));
    json_object_set_new(object, "name", text_json(gpu->name));
    json_object_set_new(object, "state", json_string(gpu_state(broker, index)));
    json_object_set_new(object, "exclusive", json_boolean(gpu->exclusive));
    json_object_set_new(object, "memory_total", json_integer((json_int_t)gpu->memory));
    json_object_set_new(object, "memory_granted",
                        json_integer((json_int_t)sched_memory_granted(broker->sched, index)));
    json_object_set_new(object, "foreign", foreign_json(broker, index));
    return object;
}

static json_t *uuids_json(const struct broker *broker, gpu_set gpus)
{
    json_t *list = json_array();

    GPU_SET_FOREACH (index, gpus)
        json_array_append_new(list, text_json(broker->cards.machine->gpus[index].uuid));
    return list;
}

/* The job's seat, while it waits for one. */
static const struct seat *wanted_seat(const struct job *job)
{
    const struct member *first = job->members.head->data;

    return first->seat.state == SEAT_WANTED ? &first->seat : NULL;
}

static const char *job_state(const struct job *job, enum sched_state state)
{
    if (state == SCHED_GRANTED)
        return "gpu";
    if (job_footprint(job).parked)
        return "swapped";
    if (job_member(job, MEMBER_WAITING) || wanted_seat(job))
        return "waiting";
    return state != SCHED_ABSENT || job->on_cpu ? "cpu" : "idle";
}

static json_t *reason_json(const struct broker *broker, const struct job *job,
                           enum sched_state state)
{
    const struct member *leaving = job_member(job, MEMBER_LEAVING);

    if (wanted_seat(job))
        return json_string(standing_seat_reason(wanted_seat(job)));
    if (state == SCHED_QUEUED)
        return json_string(standing_reason(broker, job));
    if (state == SCHED_ABSENT && job->in_lobby && job_member(job, MEMBER_WAITING))
        return json_string(STANDING_IN_LOBBY);
    if (state == SCHED_GRANTED && job->stays_because && job_home(job))
        return json_sprintf("not swapped, since %s", job->stays_because);
    if (state == SCHED_OFFERED)
        return json_sprintf("it can move at its next chance, since %s",
                            standing_reason(broker, job));
    if (leaving && leaving->blocker.pid && !job_member(job, MEMBER_HOLDING))
        return json_sprintf("until process %d lets go", leaving->blocker.pid);
    if (standing_why_asked(broker, job))
        return json_sprintf("asked to move off, since %s", standing_why_asked(broker, job));
    return state == SCHED_GRANTED ? json_string(standing_reason(broker, job)) : json_null();
}

static json_t *pid_json(const struct job *job)
{
    const struct member *first = job->members.head->data;
    pid_t pid = first->program.pid ? first->program.pid : first->peer.pid;

    return pid ? json_integer(pid) : json_null();
}

static json_t *seconds_json(int64_t ms)
{
    return ms > 0 ? json_integer((ms + 999) / 1000) : json_null();
}

static json_t *estimate_json(const struct broker *broker, const struct job *job)
{
    struct sched_estimate estimate = sched_estimate(broker->sched, job->id);

    return json_pack("{s:o, s:o, s:o}", "speed_up",
                     estimate.speed_up > 0 ? json_real(estimate.speed_up) : json_null(), "memory",
                     estimate.memory ? json_integer((json_int_t)estimate.memory) : json_null(),
                     "seconds_left", seconds_json(estimate.remaining));
}

static void add_terms(json_t *object, const struct broker *broker, const struct job *job,
                      const struct sched_ticket *ticket)
{
    bool movable = ticket->request.movable && demand_count(ticket->request.demand) == 1 &&
                   (ticket->state != SCHED_GRANTED || job_can_move(job));

    json_object_set_new(object, "priority", json_string(priority_name(job->priority)));
    json_object_set_new(object, "time_left", seconds_json(job_time_left(job)));
    json_object_set_new(object, "movable", json_boolean(movable));
    json_object_set_new(object, "asked_to_move", json_boolean(ticket->asked));
    json_object_set_new(object, "estimate", estimate_json(broker, job));
    json_object_set_new(object, "starts_in", json_null());
}

/* `objects` has each job's JSON under its id. */
static void add_start(uint64_t job, int64_t start, void *objects)
{
    int64_t wait = start - clock_ms();

    if (start != SCHED_UNKNOWN)
        json_object_set_new(g_hash_table_lookup(objects, &job), "starts_in",
                            seconds_json(MAX(wait, 1)));
}

static json_t *job_json(const struct broker *broker, const struct job *job)
{
    struct sched_ticket ticket = sched_ticket(broker->sched, job->id);
    struct job_footprint footprint = job_footprint(job);
    bool granted = ticket.state == SCHED_GRANTED;
    json_t *object = json_object();

    json_object_set_new(object, "id", json_integer((json_int_t)job->id));
    json_object_set_new(object, "name", json_string(job->name));
    json_object_set_new(object, "uid", uid_json(job->uid));
    json_object_set_new(object, "pid", pid_json(job));
    json_object_set_new(object, "state", json_string(job_state(job, ticket.state)));
    json_object_set_new(object, "seconds",
                        json_integer((clock_ns() - job->changed_at) / 1000000000));
    json_object_set_new(object, "request",
                        ticket.state == SCHED_ABSENT
                            ? json_null()
                            : json_string(demand_describe(ticket.request.demand).text));
    json_object_set_new(object, "gpus", uuids_json(broker, granted ? ticket.gpus : 0));
    json_object_set_new(object, "offered", uuids_json(broker, granted ? 0 : ticket.gpus));
    json_object_set_new(object, "memory_granted",
                        json_integer(granted ? (json_int_t)ticket.memory : 0));
    json_object_set_new(object, "home", uuids_json(broker, job_home(job)));
    json_object_set_new(object, "memory_parked",
                        json_integer(footprint.parked ? (json_int_t)footprint.memory : 0));
    json_object_set_new(object, "place",
                        ticket.state == SCHED_QUEUED ? json_integer((json_int_t)job->place)
                                                     : json_null());
    json_object_set_new(object, "reason", reason_json(broker, job, ticket.state));
    add_terms(object, broker, job, &ticket);
    return object;
}

static json_t *jobs_json(const struct broker *broker)
{
    g_autoptr(GHashTable) objects = g_hash_table_new(g_int64_hash, g_int64_equal);
    json_t *list = json_array();
    struct job *job;

    QUEUE_FOREACH (job, &broker->jobs.all) {
        json_t *object = job_json(broker, job);

        g_hash_table_insert(objects, &job->id, object);
        json_array_append_new(list, object);
    }
    sched_visit_starts(broker->sched, add_start, objects);
    return list;
}

static json_t *notes_json(const struct broker *broker)
{
    json_t *list = json_array();

    for (unsigned i = 0; i < broker->cards.notes->len; i++)
        json_array_append_new(list, text_json(broker->cards.notes->pdata[i]));
    if (broker->watch.stalled)
        json_array_append_new(list, json_string("NVML is not answering, so GPUs are granted again "
                                                "without waiting for the driver to let go"));
    return list;
}

char *report_status(struct broker *broker)
{
    json_t *root = json_object();
    json_t *gpus = json_array();

    standing_recount(broker);
    GPU_SET_FOREACH (index, broker->cards.managed)
        json_array_append_new(gpus, gpu_json(broker, index));

    json_object_set_new(root, "version", json_string(AGA_VERSION));
    json_object_set_new(root, "address", text_json(broker->settings->address));
    json_object_set_new(root, "port", json_integer(broker->settings->port));
    json_object_set_new(root, "pid", json_integer(getpid()));
    json_object_set_new(root, "simulated", json_boolean(broker->machine));
    json_object_set_new(root, "scheduler",
                        json_string(sched_policy_names[broker->settings->policy.scheduler]));
    json_object_set_new(root, "swap_memory", json_integer((json_int_t)broker->swap_budget));
    json_object_set_new(root, "swap_memory_used",
                        json_integer((json_int_t)swaps_host_memory(broker)));
    json_object_set_new(root, "notes", notes_json(broker));
    json_object_set_new(root, "gpus", gpus);
    json_object_set_new(root, "jobs", jobs_json(broker));

    char *text = json_dumps(root, JSON_COMPACT);
    json_decref(root);
    return text;
}
