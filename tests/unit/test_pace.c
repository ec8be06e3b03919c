/* Turns, on a model GPU that gives equal slices to the runners that have work in flight. */
#include "unit.h"

#include "sched/pace.h"

#define STEP_US 100
#define SECOND_US 1000000

struct job {
    struct pace_runner runner;
    double kernel_us;
    double gap_us; /* off the GPU after each kernel */
    bool stopped;

    double in_flight;
    double resting;
    double done;
};

static struct pace pace;
static int64_t now;

static void act(struct job *job, unsigned sharers)
{
    if (job->stopped)
        return;
    if (job->in_flight > 0) {
        job->in_flight -= (double)STEP_US / sharers;
        job->done += (double)STEP_US / sharers;
        job->resting = job->gap_us;
    } else {
        job->resting -= STEP_US;
    }
    if (job->in_flight <= 0 && job->resting <= 0 && job->runner.command != PACE_HOLD)
        job->in_flight = job->kernel_us;
    if (job->in_flight <= 0 && job->resting > 0)
        job->runner.work = PACE_RESTING;
    else
        job->runner.work = job->in_flight > 0 ? PACE_WORKING : PACE_HELD;
}

/* Leaves in each `done` its part of that time, in percent. */
static void run(struct job *jobs, size_t count, int seconds)
{
    struct pace_runner *runners[4];

    for (size_t i = 0; i < count; i++) {
        runners[i] = &jobs[i].runner;
        jobs[i].done = 0;
    }
    for (int64_t end = now + (int64_t)seconds * SECOND_US; now < end; now += STEP_US) {
        unsigned sharers = 0;

        for (size_t i = 0; i < count; i++)
            sharers += jobs[i].in_flight > 0 && !jobs[i].stopped;
        for (size_t i = 0; i < count; i++)
            act(&jobs[i], sharers ? sharers : 1);
        pace_step(&pace, runners, count, now);
    }
    for (size_t i = 0; i < count; i++)
        jobs[i].done *= 100.0 / seconds / SECOND_US;
}

#define assert_near(value, expected) assert_in_range((value) + 0.5, (expected) - 2, (expected) + 2)

TEST(time_follows_the_weights_whatever_the_kernels_lengths)
{
    static const double lengths[] = {100, 5000, 100000, 1000000};

    for (int a = 0; a < 4; a++) {
        for (int b = 0; b < 4; b++) {
            struct job pair[] = {{.runner.weight = 0.3, .kernel_us = lengths[a]},
                                 {.runner.weight = 0.7, .kernel_us = lengths[b]}};

            run(pair, 2, a == 3 || b == 3 ? 120 : 20);
            assert_near(pair[0].done, 30);
            assert_near(pair[1].done, 70);
        }
    }
}

TEST(what_is_not_booked_is_shared_too)
{
    struct job three[] = {{.runner.weight = 0.1, .kernel_us = 1000},
                          {.runner.weight = 0.1, .kernel_us = 1000},
                          {.runner.weight = 0.2, .kernel_us = 1000}};

    run(three, 3, 10);
    assert_near(three[0].done, 25);
    assert_near(three[2].done, 50);
}

TEST(a_job_alone_is_free)
{
    struct job one = {.runner.weight = 0.1, .kernel_us = 1000};

    run(&one, 1, 1);
    assert_int_equal(one.runner.command, PACE_FREE);
    assert_near(one.done, 100);
}

TEST(resting_saves_up_nothing)
{
    struct job pair[] = {{.runner.weight = 0.5, .kernel_us = 1000},
                         {.runner.weight = 0.5, .kernel_us = 1000, .resting = 30 * SECOND_US}};

    run(pair, 2, 30);
    assert_near(pair[0].done, 100);
    run(pair, 2, 3);
    assert_near(pair[0].done, 50);
}

TEST(a_job_that_needs_less_than_its_share_gets_nearly_all_of_that)
{
    struct job pair[] = {{.runner.weight = 0.3, .kernel_us = 1000},
                         {.runner.weight = 0.7, .kernel_us = 10000, .gap_us = 20000}};

    run(pair, 2, 10);
    assert_near(pair[1].done, 33);
    assert_near(pair[0].done, 67);
}

TEST(light_jobs_are_held_back_only_to_be_measured)
{
    struct pace_runner pair[] = {{.weight = 0.5, .work = PACE_WORKING, .light = true},
                                 {.weight = 0.5, .work = PACE_WORKING, .light = true}};
    struct pace_runner *runners[] = {&pair[0], &pair[1]};
    int held = 0;

    for (int ms = 0; ms < 20000; ms++) {
        pace_step(&pace, runners, 2, now += 1000);
        for (int i = 0; i < 2; i++)
            pair[i].work = pair[i].command == PACE_HOLD ? PACE_HELD : PACE_WORKING;
        held += pair[0].command == PACE_HOLD;
    }
    assert_in_range(held, 1, 20000 * 3 / 100);
}

TEST(a_job_that_is_stopped_holds_nobody_up_and_pays_only_so_much)
{
    struct job pair[] = {{.runner.weight = 0.5, .kernel_us = 1000},
                         {.runner.weight = 0.5, .kernel_us = 1000}};

    run(pair, 2, 1);
    pair[1].stopped = true;
    pair[1].runner.work = PACE_WORKING;
    run(pair, 2, 60);
    assert_near(pair[0].done, 100);
    pair[1].stopped = false;
    run(pair, 2, 6);
    run(pair, 2, 5);
    assert_near(pair[1].done, 50);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(time_follows_the_weights_whatever_the_kernels_lengths),
        cmocka_unit_test(what_is_not_booked_is_shared_too),
        cmocka_unit_test(a_job_alone_is_free),
        cmocka_unit_test(resting_saves_up_nothing),
        cmocka_unit_test(a_job_that_needs_less_than_its_share_gets_nearly_all_of_that),
        cmocka_unit_test(light_jobs_are_held_back_only_to_be_measured),
        cmocka_unit_test(a_job_that_is_stopped_holds_nobody_up_and_pays_only_so_much),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
