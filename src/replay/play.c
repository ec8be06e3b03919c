/* Each job has one alarm: for its arrival, the end of a move, its next report, or its end. */
#include "replay/play.h"

#include <math.h>

#define REPORT_MS 5000
#define STEP_US 100000.0 /* on a GPU; only the ratio to the CPU's counts */

enum phase {
    UNBORN,
    OFF_GPU,
    MOVING_ON,
    ON_GPU,
    MOVING_OFF,
    DONE
};

struct actor {
    const struct workload_job *job;
    struct play_outcome *outcome;
    enum phase phase;
    double left; /* of its duration, at `since` */
    double rate;
    double weight; /* of its grant */
    int64_t held;  /* the time for which it has had one, which is what its limit counts */
    int64_t since;
    int64_t chore_at;
    unsigned reports; /* since it last moved */
    int shares;       /* the GPU that it shares by memory, or -1 */
    bool began;
    int64_t alarm;
    GSequenceIter *place;
};

struct stage {
    const struct play_machine *machine;
    struct sched *sched;
    struct actor *actors;
    GSequence *alarms;
    GArray *actions; /* still to be carried out */
    GSList *sharers[GPU_MAX];
    gpu_set gpus;
    int64_t now;
};

static void send(struct stage *stage, const struct actor *actor, struct sched_event event)
{
    const struct sched_action *actions;

    event.now = stage->now;
    event.job = actor ? (uint64_t)(actor - stage->actors) : 0;

    size_t count = sched_step(stage->sched, &event, &actions);
    g_array_append_vals(stage->actions, actions, (guint)count);
}

static struct sched_request request_of(const struct stage *stage, const struct actor *actor)
{
    struct sched_request request = actor->job->request;

    request.eligible = stage->gpus;
    request.movable |= stage->machine->movable;
    if (request.limit > 0)
        request.limit = MAX(request.limit - actor->held, 1);
    return request;
}

static int compare_alarms(const void *first, const void *second, void *unused)
{
    const struct actor *a = first;
    const struct actor *b = second;

    (void)unused;
    return a->alarm != b->alarm ? (a->alarm > b->alarm) - (a->alarm < b->alarm) : (a > b) - (a < b);
}

static double speed_up_of(const struct actor *actor)
{
    return (double)actor->job->speed_up / QUANTITY_MILLION;
}

static double rate_of(const struct stage *stage, const struct actor *actor)
{
    if (actor->phase == OFF_GPU && actor->job->speed_up)
        return 1 / speed_up_of(actor);
    if (actor->phase != ON_GPU)
        return 0;

    unsigned sharers = actor->shares < 0 ? 1 : g_slist_length(stage->sharers[actor->shares]);
    return sharers < 2 ? 1 : MIN(1, (double)stage->machine->sharing / QUANTITY_MILLION / sharers);
}

/* Books the job's progress so far, and sets its alarm for the way things now stand. */
static void catch_up(struct stage *stage, struct actor *actor)
{
    double passed = (double)(stage->now - actor->since);

    actor->left -= actor->rate * passed;
    actor->outcome->gpu_time += actor->weight * passed;
    actor->held += actor->weight > 0 ? stage->now - actor->since : 0;
    actor->since = stage->now;
    actor->rate = rate_of(stage, actor);
    actor->alarm = actor->chore_at;
    if (actor->rate > 0) {
        int64_t end = stage->now + (int64_t)ceil(CLAMP(actor->left / actor->rate, 0, 0x1p56));

        actor->alarm = MIN(actor->alarm, end);
    }
    if (actor->place)
        g_sequence_remove(g_steal_pointer(&actor->place));
    if (actor->alarm < INT64_MAX)
        actor->place = g_sequence_insert_sorted(stage->alarms, actor, compare_alarms, NULL);
}

static void enter(struct stage *stage, struct actor *actor, enum phase phase)
{
    bool moves = phase == MOVING_ON || phase == MOVING_OFF;

    actor->phase = phase;
    actor->reports = 0;
    actor->outcome->moves += moves;
    actor->chore_at =
        phase == DONE ? INT64_MAX : stage->now + (moves ? stage->machine->move_cost : REPORT_MS);
    catch_up(stage, actor);
}

/* Takes note of what the job holds now, which may change its neighbours' speed. */
static void follow_grant(struct stage *stage, struct actor *actor)
{
    struct sched_ticket ticket = sched_ticket(stage->sched, (uint64_t)(actor - stage->actors));
    bool by_memory = ticket.gpus && !ticket.whole && !demand_fraction(ticket.request.demand);
    int index = by_memory ? gpu_set_next(ticket.gpus, -1) : actor->shares;

    catch_up(stage, actor);
    actor->weight = (double)ticket.memory / (double)stage->machine->memory;
    actor->shares = by_memory ? index : -1;
    if (index < 0)
        return;
    stage->sharers[index] = g_slist_remove(stage->sharers[index], actor);
    if (by_memory)
        stage->sharers[index] = g_slist_prepend(stage->sharers[index], actor);
    catch_up(stage, actor);
    for (GSList *other = stage->sharers[index]; other; other = other->next)
        catch_up(stage, other->data);
}

static void queue_up(struct stage *stage, struct actor *actor)
{
    enter(stage, actor, OFF_GPU);
    send(stage, actor,
         (struct sched_event){.type = actor->job->speed_up ? SCHED_STANDBY : SCHED_WAIT,
                              .request = request_of(stage, actor)});
}

static void take_grant(struct stage *stage, struct actor *actor)
{
    bool has_state = actor->began || (actor->job->speed_up && stage->now > actor->job->arrival);

    if (!actor->began)
        actor->outcome->wait = stage->now - actor->job->arrival;
    actor->began = true;
    follow_grant(stage, actor);
    enter(stage, actor, has_state ? MOVING_ON : ON_GPU);
}

static void carry_out(struct stage *stage, struct sched_action action)
{
    struct actor *actor = &stage->actors[action.job];

    if (actor->phase == DONE)
        return;
    if (action.verb == SCHED_ENTER && action.state == SCHED_OFFERED)
        send(stage, actor, (struct sched_event){.type = SCHED_TRY});
    else if (action.verb == SCHED_ENTER && action.state == SCHED_GRANTED)
        take_grant(stage, actor);
    else if (action.verb == SCHED_MOVE_OFF && actor->phase != MOVING_OFF)
        enter(stage, actor, MOVING_OFF);
    else if (action.verb == SCHED_SHRINK)
        send(stage, actor, (struct sched_event){.type = SCHED_RESIZE, .memory = action.memory});
    else if (action.verb == SCHED_RESIZED)
        follow_grant(stage, actor);
}

/* A job's figures never change here, so it stops reporting once they have had time to settle. */
static void report(struct stage *stage, struct actor *actor)
{
    bool on_gpu = actor->phase == ON_GPU;
    double step = STEP_US * (on_gpu ? 1 : speed_up_of(actor));

    if (actor->job->speed_up && !actor->reports)
        send(stage, actor,
             (struct sched_event){
                 .type = SCHED_STEP, .on_gpu = on_gpu, .microseconds = (int64_t)step});
    if (on_gpu && actor->job->peak)
        send(stage, actor, (struct sched_event){.type = SCHED_PEAK, .memory = actor->job->peak});
    actor->chore_at =
        ++actor->reports < 4 && on_gpu && actor->job->peak ? stage->now + REPORT_MS : INT64_MAX;
    catch_up(stage, actor);
}

static void finish_move(struct stage *stage, struct actor *actor)
{
    send(stage, actor,
         (struct sched_event){.type = SCHED_MOVED,
                              .microseconds = MAX(stage->machine->move_cost * 1000, 1)});
    if (actor->phase == MOVING_ON) {
        enter(stage, actor, ON_GPU);
        return;
    }
    send(stage, actor, (struct sched_event){.type = SCHED_LEAVE});
    follow_grant(stage, actor);
    queue_up(stage, actor);
}

static void finish(struct stage *stage, struct actor *actor)
{
    actor->outcome->completion = stage->now - actor->job->arrival;
    enter(stage, actor, DONE);
    send(stage, actor, (struct sched_event){.type = SCHED_END, .completed = true});
    follow_grant(stage, actor);
}

static void wake(struct stage *stage, struct actor *actor)
{
    catch_up(stage, actor);
    if (actor->phase == UNBORN) {
        send(stage, actor,
             (struct sched_event){.type = SCHED_BEGIN, .request = request_of(stage, actor)});
        queue_up(stage, actor);
    } else if (actor->rate > 0 && actor->left < 1e-3) {
        finish(stage, actor);
    } else if (stage->now < actor->chore_at) {
        return;
    } else if (actor->phase == MOVING_ON || actor->phase == MOVING_OFF) {
        finish_move(stage, actor);
    } else {
        report(stage, actor);
    }
}

static void run(struct stage *stage)
{
    while (!g_sequence_is_empty(stage->alarms)) {
        struct actor *actor = g_sequence_get(g_sequence_get_begin_iter(stage->alarms));
        int64_t deadline = sched_deadline(stage->sched);

        stage->now = MAX(stage->now, MIN(deadline, actor->alarm));
        if (deadline < actor->alarm)
            send(stage, NULL, (struct sched_event){.type = SCHED_TICK});
        else
            wake(stage, actor);
        for (unsigned i = 0; i < stage->actions->len; i++)
            carry_out(stage, g_array_index(stage->actions, struct sched_action, i));
        g_array_set_size(stage->actions, 0);
    }
}

static void build_machine(struct stage *stage)
{
    struct sched_settings settings = sched_settings_for(stage->machine->policy);
    struct sched_event update = {.type = SCHED_UPDATE, .gpu.memory = stage->machine->memory};

    send(stage, NULL, (struct sched_event){.type = SCHED_CONFIGURE, .settings = &settings});
    for (; update.index < (int)stage->machine->gpus; update.index++) {
        stage->gpus |= gpu_set_of(update.index);
        send(stage, NULL, update);
    }
}

static int cast(struct stage *stage, const struct workload *workload, struct play_outcome *outcomes,
                struct problem *problem)
{
    for (unsigned i = 0; i < workload->jobs->len; i++) {
        const struct workload_job *job = &g_array_index(workload->jobs, struct workload_job, i);
        struct actor *actor = &stage->actors[i];

        outcomes[i] = (struct play_outcome){0};
        *actor = (struct actor){.job = job,
                                .outcome = &outcomes[i],
                                .left = (double)job->duration,
                                .chore_at = job->arrival,
                                .shares = -1};

        struct sched_request request = request_of(stage, actor);
        if (!sched_could_fit(stage->sched, &request))
            return problem_set(problem, "line %u: %s is more than the machine has; raise %s",
                               job->line, demand_describe(request.demand).text,
                               request.demand.memory ? "--gpu-memory" : "--gpus");
        catch_up(stage, actor);
    }
    return 0;
}

int play(const struct workload *workload, const struct play_machine *machine,
         struct play_outcome *outcomes, struct problem *problem)
{
    struct actor *actors = g_new(struct actor, workload->jobs->len);
    g_autoptr(GSequence) alarms = g_sequence_new(NULL);
    g_autoptr(GArray) actions = g_array_new(FALSE, FALSE, sizeof(struct sched_action));
    struct stage stage = {machine, sched_new(), actors, alarms, actions, {0}, 0, 0};

    build_machine(&stage);

    int result = cast(&stage, workload, outcomes, problem);
    if (result == 0)
        run(&stage);
    g_assert(sched_queue_length(stage.sched) == 0);
    sched_free(stage.sched);
    g_free(actors);
    return result;
}
