/* Random events, with the outcome of each checked against a simple model. */
#include "unit.h"

#include <string.h>

#include "sched/sched.h"

#define GPUS 4
#define JOBS 24
#define UNITS 10 /* of memory on each GPU; a whole grant takes them all */
#define EVENTS 50000

struct model {
    struct sched *sched;
    struct sched_request requests[JOBS];
    unsigned used[GPUS];
    gpu_set claimed; /* by the queued jobs that have been visited */
    const char *fault;
};

static unsigned units_of(struct demand demand)
{
    return demand.memory ? (unsigned)demand.memory : UNITS;
}

static void check_holders(struct model *model)
{
    memset(model->used, 0, sizeof model->used);
    for (unsigned job = 0; job < JOBS; job++) {
        const struct sched_request *request = &model->requests[job];
        struct sched_ticket ticket = sched_ticket(model->sched, job);
        bool has_gpus = ticket.state == SCHED_GRANTED || ticket.state == SCHED_OFFERED;

        if (gpu_set_count(ticket.gpus) != (has_gpus ? demand_count(request->demand) : 0))
            model->fault = "a set is not whole";
        if (ticket.gpus & ~request->eligible)
            model->fault = "a job is on a GPU that it ruled out";
        GPU_SET_FOREACH (index, ticket.gpus)
            model->used[index] += units_of(request->demand);
    }
    for (int index = 0; index < GPUS; index++) {
        if (model->used[index] > UNITS)
            model->fault = "a GPU is over capacity";
    }
}

static void check_waiter(uint64_t job, size_t place, void *context)
{
    struct model *model = context;
    const struct sched_request *request = &model->requests[job];
    gpu_set unclaimed = request->eligible & ~model->claimed;
    unsigned with_room = 0;

    (void)place;
    GPU_SET_FOREACH (index, unclaimed)
        with_room += model->used[index] + units_of(request->demand) <= UNITS;
    if (with_room >= demand_count(request->demand))
        model->fault = "a job waits while there is room for it";
    model->claimed |= request->eligible;
}

static struct sched_request random_request(uint64_t *seed)
{
    struct sched_request request = {.eligible = 1 + random_below(seed, (1U << GPUS) - 1)};

    if (random_below(seed, 2))
        request.demand.memory = 1 + random_below(seed, UNITS);
    else
        request.demand.gpus =
            (uint64_t)DEMAND_ONE_GPU * (1 + random_below(seed, gpu_set_count(request.eligible)));
    return request;
}

/* Returns the first fault, when the scheduler believes each GPU to have `units`. */
static const char *play(uint64_t seed, unsigned units)
{
    static const enum sched_event_type types[] = {
        SCHED_TRY, SCHED_WAIT, SCHED_STANDBY, SCHED_LEAVE, SCHED_LEAVE, SCHED_TICK, SCHED_PONG};
    struct model model = {.sched = sched_new()};
    struct sched_event event = {.type = SCHED_UPDATE, .gpu.memory = units};
    const struct sched_action *actions;

    for (event.index = 0; event.index < GPUS; event.index++)
        sched_step(model.sched, &event, &actions);
    for (int round = 0; round < EVENTS && !model.fault; round++) {
        event.type = types[random_below(&seed, COUNT_OF(types))];
        event.job = random_below(&seed, JOBS);
        event.now += random_below(&seed, SCHED_OFFER_MS);
        if (sched_ticket(model.sched, event.job).state == SCHED_ABSENT)
            model.requests[event.job] = random_request(&seed);
        event.request = model.requests[event.job];
        sched_step(model.sched, &event, &actions);

        check_holders(&model);
        model.claimed = 0;
        sched_visit_queue(model.sched, check_waiter, &model);
    }
    sched_free(model.sched);
    return model.fault ? model.fault : "none";
}

TEST(the_scheduler_agrees_with_the_model)
{
    for (uint64_t seed = 1; seed <= 4; seed++)
        assert_string_equal(play(seed, UNITS), "none");
}

TEST(the_model_notices_a_planted_fault)
{
    assert_string_equal(play(1, UNITS + 1), "a GPU is over capacity");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_scheduler_agrees_with_the_model),
        cmocka_unit_test(the_model_notices_a_planted_fault),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
