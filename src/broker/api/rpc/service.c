/* Each order names its GPUs in "gpus", and is answered once it has taken effect: with "gpus", the
 * states of those; with "failed", why it has not; or with "mistake", what is wrong with it.
 *
 * `release` is the broker's part in a reset. It is answered when the GPU is vacant and the broker
 * has let go of NVML, which it takes back when that connection closes. */
#include "broker/api/rpc/service.h"

#include "broker/base/log.h"
#include "broker/control/health.h"
#include "broker/control/supply.h"
#include "broker/gpus/selection.h"
#include "broker/gpus/service_file.h"
#include "common/clock.h"
#include "common/text.h"
#include "gpu/assumptions.h"

#define MS INT64_C(1000000)
#define WRITE_PATIENCE_NS (2000 * MS)
#define RELEASE_LIMIT_NS (120000 * MS) /* since the other GPUs go unwatched meanwhile */

struct service {
    struct service_file *file;
    int64_t checked_at[GPU_MAX]; /* when the latest survey of each was asked for */
};

/* An order that is under way. */
struct task {
    struct connection *connection;
    gpu_set gpus;
    void (*stage)(struct broker *broker, struct task *task); /* is called until the task ends */
    int64_t since;                                           /* when that stage began */
    struct event *timer;
    bool has_released;
};

static void change(struct broker *broker, gpu_set gpus)
{
    service_file_save(broker->service->file, &broker->cards);
    supply_update(broker, gpus);
}

static void end_task(struct connection *connection)
{
    struct task *task = connection->pending;
    struct broker *broker = connection->broker;

    if (task->has_released) {
        log_line(LOG_EVENT, "the broker takes NVML back");
        broker->cards.resetting &= ~task->gpus;
        watch_retake(&broker->watch);
    }
    event_free(task->timer);
    g_free(task);
    connection->abandoned = NULL;
    connection->pending = NULL;
}

static int64_t age_of(const struct task *task)
{
    return clock_ns() - task->since;
}

/* A task looks often at first, and once a second when it has waited long. */
static void on_timer(evutil_socket_t fd, short what, void *context)
{
    struct task *task = context;

    (void)fd;
    (void)what;
    timer_set_us(task->timer, CLAMP(age_of(task) / 4, 2 * MS, 1000 * MS) / 1000);
    task->stage(task->connection->broker, task);
}

static void enter_stage(struct task *task, void (*stage)(struct broker *, struct task *))
{
    task->stage = stage;
    task->since = clock_ns();
    timer_set_us(task->timer, 0);
}

static void begin_task(struct connection *connection, gpu_set gpus,
                       void (*stage)(struct broker *, struct task *))
{
    struct task *task = g_new0(struct task, 1);

    task->connection = connection;
    task->gpus = gpus;
    task->timer = evtimer_new(connection->broker->base, on_timer, task);
    connection->pending = task;
    connection->abandoned = end_task;
    enter_stage(task, stage);
}

static json_t *describe(const struct broker *broker, int index)
{
    json_t *pids = json_array();

    for (size_t i = 0; i < broker->processes.count; i++) {
        if (broker->processes.entries[i].gpu == index)
            json_array_append_new(pids, json_integer(broker->processes.entries[i].id.pid));
    }
    return json_pack("{s:i, s:o, s:b, s:o}", "index", index, "uuid",
                     to_json_text(broker->cards.machine->gpus[index].uuid), "busy",
                     gpu_set_has(supply_busy(broker), index), "pids", pids);
}

static void answer_states(const struct broker *broker, const struct task *task)
{
    const struct service_file *file = broker->service->file;
    json_t *gpus = json_array();

    GPU_SET_FOREACH (index, task->gpus)
        json_array_append_new(gpus, describe(broker, index));
    rpc_answer(task->connection,
               json_pack("{s:o, s:b}", "gpus", gpus, "saved",
                         service_file_is_settled(file) && !service_file_has_failed(file)));
}

static void give_up(struct task *task, const char *why)
{
    rpc_answer(task->connection, json_pack("{s:s}", "failed", why));
    end_task(task->connection);
}

static void await_write(struct broker *broker, struct task *task)
{
    if (!service_file_is_settled(broker->service->file) && age_of(task) < WRITE_PATIENCE_NS)
        return;
    answer_states(broker, task);
    end_task(task->connection);
}

/* Ends the task if they never will be. */
static bool are_vacant(const struct broker *broker, struct task *task)
{
    if (!(task->gpus & ~broker->cards.drained))
        return !(task->gpus & supply_busy(broker));
    give_up(task, "a GPU was resumed meanwhile");
    return false;
}

static void await_vacancy(struct broker *broker, struct task *task)
{
    if (are_vacant(broker, task))
        enter_stage(task, await_write);
}

static void drain(struct connection *connection, gpu_set gpus, const char *reason)
{
    struct cards *cards = &connection->broker->cards;
    g_autofree char *names = cards_describe(gpus);

    log_line(LOG_EVENT, "uid %d drains %s%s%s", (int)connection->uid, names, reason ? ": " : "",
             reason ? reason : "");
    GPU_SET_FOREACH (index, gpus)
        cards_drain(cards, index, reason);
    change(connection->broker, gpus);
}

static void await_reset(struct broker *broker, struct task *task)
{
    (void)broker;
    if (age_of(task) > RELEASE_LIMIT_NS)
        end_task(task->connection);
}

static void await_release(struct broker *broker, struct task *task)
{
    if (!watch_has_let_go(&broker->watch) && age_of(task) < ASSUMED_RELEASE_MS * MS)
        return;
    answer_states(broker, task);
    enter_stage(task, await_reset);
}

static void release_when_vacant(struct broker *broker, struct task *task)
{
    if (!are_vacant(broker, task))
        return;
    if (broker->cards.resetting & task->gpus) {
        give_up(task, "another command is resetting it");
        return;
    }

    int index = gpu_set_next(task->gpus, -1);
    log_line(LOG_EVENT, "the broker lets go of NVML, for uid %d to reset GPU %d",
             (int)task->connection->uid, index);
    /* What stands if nobody says otherwise. */
    cards_drain(&broker->cards, index, "a reset was begun, and not finished");
    change(broker, task->gpus);
    broker->cards.resetting |= task->gpus;
    task->has_released = true;
    watch_release(&broker->watch);
    enter_stage(task, await_release);
}

static bool are_checked(const struct broker *broker, const struct task *task)
{
    GPU_SET_FOREACH (index, task->gpus) {
        if (broker->service->checked_at[index] < task->since)
            return false;
    }
    return !(task->gpus & broker->cards.resetting);
}

static int check_soundness(const struct cards *cards, gpu_set gpus, struct problem *problem)
{
    GPU_SET_FOREACH (index, gpus) {
        enum survey_trouble trouble = cards->machine->gpus[index].trouble;

        if (trouble)
            return problem_set(problem, "GPU %d stays out of service: %s", index,
                               survey_trouble_words(trouble));
    }
    return 0;
}

static void resume(struct broker *broker, struct task *task)
{
    g_autofree char *names = cards_describe(task->gpus);

    log_line(LOG_EVENT, "uid %d resumes %s", (int)task->connection->uid, names);
    GPU_SET_FOREACH (index, task->gpus)
        cards_resume(&broker->cards, index);
    change(broker, task->gpus);
    enter_stage(task, await_write);
}

static void resume_when_checked(struct broker *broker, struct task *task)
{
    struct problem problem;

    if (are_checked(broker, task)) {
        if (check_soundness(&broker->cards, task->gpus, &problem) < 0)
            give_up(task, problem.text);
        else
            resume(broker, task);
    } else if (!broker->cards.resetting && age_of(task) > PROBE_START_MS * MS) {
        give_up(task, "NVML is not answering, so nothing is resumed; see whether nvidia-smi hangs");
    }
}

static int find_gpus(const struct cards *cards, const json_t *arguments, gpu_set *gpus,
                     struct problem *problem)
{
    const char *list = json_string_value(json_object_get(arguments, "gpus"));
    char entry[GPU_UUID_SIZE];

    if (!list)
        return problem_set(problem, "the order names no GPU");
    for (*gpus = 0; text_next_item(&list, entry, sizeof entry);) {
        gpu_set named;

        if (selection_among(cards->machine, entry, cards->managed, &named, problem) < 0)
            return -1;
        *gpus |= named;
    }
    return 0;
}

static int check_resettable(const struct cards *cards, gpu_set gpus, struct problem *problem)
{
    if (gpus & survey_instances(cards->machine))
        return problem_set(problem,
                           "a reset would destroy the card's MIG instances; drain them, stop the "
                           "broker, and use nvidia-smi");
    if (gpu_set_count(gpus) > 1)
        return problem_set(problem, "that names several GPUs; reset one at a time");
    return 0;
}

static int answer_mistake(struct connection *connection, const struct problem *problem)
{
    rpc_answer(connection, json_pack("{s:o}", "mistake", to_json_text(problem->text)));
    return 0;
}

static int rpc_drain(struct connection *connection, const json_t *arguments,
                     struct problem *problem)
{
    gpu_set gpus;

    if (find_gpus(&connection->broker->cards, arguments, &gpus, problem) < 0 ||
        (json_is_true(json_object_get(arguments, "for_reset")) &&
         check_resettable(&connection->broker->cards, gpus, problem) < 0))
        return answer_mistake(connection, problem);
    drain(connection, gpus, json_string_value(json_object_get(arguments, "reason")));
    begin_task(connection, gpus, await_write);
    return 0;
}

static int rpc_vacancy(struct connection *connection, const json_t *arguments,
                       struct problem *problem)
{
    gpu_set gpus;

    if (find_gpus(&connection->broker->cards, arguments, &gpus, problem) < 0)
        return answer_mistake(connection, problem);
    begin_task(connection, gpus, await_vacancy);
    return 0;
}

static int rpc_release(struct connection *connection, const json_t *arguments,
                       struct problem *problem)
{
    gpu_set gpus;

    if (find_gpus(&connection->broker->cards, arguments, &gpus, problem) < 0 ||
        check_resettable(&connection->broker->cards, gpus, problem) < 0)
        return answer_mistake(connection, problem);
    begin_task(connection, gpus, release_when_vacant);
    return 0;
}

static int rpc_resume(struct connection *connection, const json_t *arguments,
                      struct problem *problem)
{
    struct broker *broker = connection->broker;
    gpu_set gpus;

    if (find_gpus(&broker->cards, arguments, &gpus, problem) < 0)
        return answer_mistake(connection, problem);
    begin_task(connection, gpus, resume_when_checked);
    /* NVML finds a GPU that has come back only when it starts. */
    if (check_soundness(&broker->cards, gpus, problem) < 0) {
        watch_release(&broker->watch);
        watch_retake(&broker->watch);
    }
    watch_request(&broker->watch, gpus);
    return 0;
}

const struct rpc service_rpcs[] = {
    {"drain", rpc_drain, "drain or reset a GPU"},
    {"vacancy", rpc_vacancy, "drain a GPU"},
    {"release", rpc_release, "reset a GPU"},
    {"resume", rpc_resume, "resume a GPU"},
    {0},
};

void service_note_survey(struct broker *broker, const struct survey *survey, gpu_set gpus)
{
    GPU_SET_FOREACH (index, gpus)
        broker->service->checked_at[index] = broker->watch.asked_at;
    if (health_review(broker, survey, gpus))
        service_file_save(broker->service->file, &broker->cards);
}

int service_open(struct broker *broker, struct problem *problem)
{
    struct cards *cards = &broker->cards;

    broker->service = g_new0(struct service, 1);
    broker->service->file = service_file_open(broker->settings->state_dir, cards, problem);
    if (!broker->service->file)
        return -1;
    GPU_SET_FOREACH (index, cards->drained | cards->failed)
        log_line(LOG_NOTICE, "GPU %d is still out of service; 'gpu_assigner status' says why",
                 index);
    watch_follow(&broker->watch, cards->managed);
    return 0;
}

void service_close(struct broker *broker)
{
    if (broker->service)
        service_file_close(broker->service->file);
    g_free(broker->service);
}
