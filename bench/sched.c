/* The scheduler's cost per event, in CPU time, with 1,000 and with 10,000 jobs waiting on 64 GPUs.
 * Twenty users ask for whole GPUs, shares and sets, at three priorities. Half can move. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "common/array.h"
#include "sched/sched.h"

#define EVENTS 200000
#define ROUNDS 3
#define HOLDERS_MAX 1024

struct load {
    struct sched *sched;
    int64_t now;
    uint64_t jobs;
    uint64_t seed;
    unsigned events;
    uint64_t holders[HOLDERS_MAX];
    unsigned holder_count;
};

static unsigned draw(struct load *load, unsigned bound)
{
    load->seed = load->seed * UINT64_C(6364136223846793005) + 1;
    return (unsigned)(load->seed >> 33) % bound;
}

static void step(struct load *load, struct sched_event event)
{
    const struct sched_action *actions;

    event.now = load->now += 10;
    load->events++;

    size_t count = sched_step(load->sched, &event, &actions);
    for (size_t i = 0; i < count; i++) {
        if (actions[i].verb == SCHED_ENTER && actions[i].state == SCHED_GRANTED)
            load->holders[load->holder_count++] = actions[i].job;
    }
}

static void submit(struct load *load)
{
    static const uint64_t sizes[] = {1000, 1000, 1000, 1000, 1000, 250, 500, 500, 2000, 4000};
    struct sched_event event = {.type = SCHED_WAIT, .job = ++load->jobs};

    event.request.eligible = UINT64_MAX;
    event.request.demand.gpus = 1000 * sizes[draw(load, COUNT_OF(sizes))];
    event.request.user = draw(load, 20);
    event.request.command = 1 + event.request.user * 10 + draw(load, 10);
    event.request.priority = SCHED_LOW + (int)draw(load, 3);
    event.request.movable = draw(load, 2);
    step(load, event);
}

static double nanoseconds_an_event(size_t waiting)
{
    struct sched_settings settings = sched_settings_for(SCHED_ADAPTIVE);
    struct load load = {.sched = sched_new(), .seed = 1};

    step(&load, (struct sched_event){.type = SCHED_CONFIGURE, .settings = &settings});
    for (int index = 0; index < GPU_MAX; index++)
        step(&load, (struct sched_event){
                        .type = SCHED_UPDATE, .index = index, .gpu.memory = UINT64_C(80) << 30});
    while (sched_queue_length(load.sched) < waiting)
        submit(&load);

    clock_t start = clock();
    for (load.events = 0; load.events < EVENTS;) {
        if (sched_queue_length(load.sched) < waiting || !load.holder_count) {
            submit(&load);
            continue;
        }

        uint64_t *holder = &load.holders[draw(&load, load.holder_count)];
        uint64_t job = *holder;

        *holder = load.holders[--load.holder_count];
        step(&load, (struct sched_event){.type = SCHED_END, .job = job, .completed = true});
    }

    double cost = (double)(clock() - start) / CLOCKS_PER_SEC * 1e9 / EVENTS;
    sched_free(load.sched);
    return cost;
}

int main(void)
{
    double few = 0;
    double many = 0;

    for (int round = 0; round < ROUNDS; round++) {
        few += nanoseconds_an_event(1000) / ROUNDS;
        many += nanoseconds_an_event(10000) / ROUNDS;
    }

    bool met = 1e9 / many >= 100000 && many <= 1.5 * few;
    printf("scheduler, 10,000 waiting: %.0f events/s (target 100000), %.2fx the %.0f ns an event "
           "of 1,000 waiting (target 1.5x): %s\n",
           1e9 / many, many / few, few, met ? "met" : "MISSED");
    return met ? EXIT_SUCCESS : EXIT_FAILURE;
}
