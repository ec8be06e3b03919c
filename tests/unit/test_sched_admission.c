/* Timelines on a host with 16 cores and a budget of 16G. The tests play the broker. The jobs that
 * should start are written as "JOBxTHREADS". */
#include "unit.h"

#include <string.h>

#include "common/queue.h"
#include "common/text.h"
#include "sched/admission.h"

#define GIB (UINT64_C(1) << 30)
#define JOBS 600

static struct admission admission;
static struct admission_job jobs[JOBS];
static struct admission_round host;
static unsigned gpu_room;

static struct admission_job *add(int id, unsigned user)
{
    jobs[id].facts = (struct admission_facts){.arrival = (uint64_t)id, .user = user, .name = "a"};
    admission_add(&admission, &jobs[id]);
    return &jobs[id];
}

static void add_range(int first, int last, unsigned user)
{
    for (int id = first; id <= last; id++)
        add(id, user);
}

static const char *review(void)
{
    static char log[256];
    struct admission_round round = host;
    struct admission_job *job;
    size_t place = 1;

    log[0] = '\0';
    if (round.adapts)
        admission_sort(&admission);
    admission_begin(&admission, &round);
    QUEUE_FOREACH (job, &admission.line) {
        if (admission_try(&admission, &round, job, place, gpu_room))
            text_append(log, sizeof log, "%s%dx%u", *log ? " " : "", (int)(job - jobs),
                        job->threads);
        else
            place++;
    }
    return log;
}

/* Two measurements with no CPU time between them. */
static void go_idle(int id, uint64_t memory)
{
    admission_note_usage(&jobs[id], 7, memory);
    admission_note_usage(&jobs[id], 7, memory);
}

static int set_up(void **state)
{
    *state = &admission;
    admission_init(&admission, 16, 16 * GIB);
    memset(jobs, 0, sizeof jobs);
    host = (struct admission_round){.spare_memory = 64 * GIB, .adapts = true};
    gpu_room = 0;
    return 0;
}

static int tear_down(void **state)
{
    admission_clear(*state);
    return 0;
}

TEST(jobs_start_until_the_cores_run_out_and_then_as_others_end)
{
    add_range(1, 6, 0);
    assert_string_equal(review(), "1x4 2x4 3x4 4x4");
    assert_int_equal(jobs[5].verdict, ADMISSION_NO_CORES);
    admission_remove(&admission, &jobs[2]);
    assert_string_equal(review(), "5x4");
    jobs[1].facts.granted = true;
    assert_string_equal(review(), "6x4");
}

TEST(each_gpu_in_use_keeps_two_cores)
{
    host.gpus_in_use = 3;
    add_range(1, 4, 0);
    assert_string_equal(review(), "1x4 2x4 3x2");
}

TEST(a_job_on_a_large_host_gets_a_quarter_of_the_cores)
{
    admission.cores = 64;
    add_range(1, 5, 0);
    assert_string_equal(review(), "1x16 2x16 3x16 4x16");
}

TEST(the_first_job_starts_however_small_the_host_is)
{
    admission.cores = 1;
    admission.memory = host.spare_memory = GIB;
    host.gpus_in_use = 1;
    add_range(1, 2, 0);
    assert_string_equal(review(), "1x1");
    assert_int_equal(jobs[2].verdict, ADMISSION_NO_MEMORY);
}

TEST(a_free_gpu_admits_one_job_until_that_job_fails_to_ask_for_it)
{
    add_range(1, 4, 0);
    review();
    gpu_room = 1;
    add(5, 0)->facts.cpu_only = true;
    add_range(6, 7, 0);
    assert_string_equal(review(), "6x1");
    host.now = 29999;
    assert_string_equal(review(), "");
    host.now = 30000;
    assert_string_equal(review(), "7x1");
}

TEST(memory_that_jobs_are_yet_to_take_is_not_spare_even_for_a_free_gpu)
{
    host.spare_memory = 5 * GIB;
    add_range(1, 3, 0);
    assert_string_equal(review(), "1x4 2x4");
    gpu_room = 1;
    assert_string_equal(review(), "");
    admission_note_usage(&jobs[1], 1, GIB);
    assert_string_equal(review(), "3x4");
}

TEST(no_job_passes_one_that_waits_for_memory)
{
    add(1, 0);
    add(2, 1)->facts.memory = 13 * GIB;
    add(3, 2);
    assert_string_equal(review(), "1x4");
    assert_string_equal(admission_words(jobs[3].verdict), sched_reason_words(SCHED_BEHIND));
    admission_remove(&admission, &jobs[1]);
    assert_string_equal(review(), "2x4");
}

TEST(a_job_is_expected_to_take_what_its_users_last_job_of_that_name_took)
{
    add_range(1, 2, 0);
    review();
    jobs[1].facts.has_asked = true;
    admission_note_usage(&jobs[1], 1, 7 * GIB);
    admission_note_usage(&jobs[2], 1, 9 * GIB); /* never asks for a GPU, so it is no guide */
    admission_remove(&admission, &jobs[1]);
    admission_remove(&admission, &jobs[2]);

    add(3, 0);
    add(4, 1);
    add(5, 0)->facts.name = "b";
    review();
    assert_int_equal(jobs[3].expected, 7 * GIB);
    assert_int_equal(jobs[4].expected, 2 * GIB);
    assert_int_equal(jobs[5].expected, 2 * GIB);
}

TEST(an_idle_or_blocked_job_gives_up_its_cores_unless_it_falls_back)
{
    add_range(1, 7, 0);
    review();
    go_idle(1, GIB);
    assert_string_equal(review(), "5x4");
    jobs[2].facts.waits = true;
    assert_string_equal(review(), "6x4");
    jobs[3].facts.falls_back = true;
    go_idle(3, GIB);
    assert_string_equal(review(), "");
}

TEST(young_idle_jobs_keep_their_expected_memory_when_there_are_many)
{
    admission.memory = 5 * GIB;
    add_range(1, 16, 0);
    assert_string_equal(review(), "1x4 2x4");
    go_idle(1, GIB / 8);
    assert_string_equal(review(), "3x4");

    add(17, 0);
    go_idle(2, GIB / 8);
    assert_string_equal(review(), "");
    host.now = 30000;
    assert_string_equal(review(), "4x4");
}

TEST(higher_priorities_go_first_and_then_users_take_turns)
{
    add_range(1, 4, 0);
    add_range(5, 6, 1);
    add(7, 2)->facts.priority = SCHED_HIGH;
    assert_string_equal(review(), "7x4 1x4 5x4 2x4");
    admission_remove(&admission, &jobs[7]);
    assert_string_equal(review(), "6x4");
}

TEST(a_job_that_leads_its_user_does_not_wait_for_cores)
{
    add_range(1, 5, 0);
    review();
    add_range(6, 7, 1);
    add(8, 2)->facts.cpu_only = true;
    host.adapts = false;
    assert_string_equal(review(), "");
    host.adapts = true;
    assert_string_equal(review(), "6x1");
    jobs[5].facts.priority = SCHED_HIGH;
    assert_string_equal(review(), "5x1");
}

TEST(a_new_job_waits_for_the_review_unless_it_has_cores_of_its_own)
{
    add_range(1, 5, 0);
    review();
    jobs[6].facts = jobs[7].facts = jobs[5].facts;
    jobs[7].reserved = 3;
    assert_false(admission_add(&admission, &jobs[6]));
    assert_int_equal(jobs[6].verdict, ADMISSION_NO_CORES);
    assert_true(admission_add(&admission, &jobs[7]));
    assert_string_equal(review(), "7x3");
}

TEST(nothing_starts_during_recovery_and_restored_jobs_count)
{
    host.recovering = true;
    add_range(2, 3, 0);
    assert_string_equal(review(), "");
    jobs[1].facts = jobs[2].facts;
    admission_add_running(&admission, &jobs[1], 13, 0);
    host.recovering = false;
    assert_string_equal(review(), "2x3");
}

TEST(a_long_line_is_reviewed_less_often_but_its_front_is_tried_when_a_job_ends)
{
    assert_int_equal(admission_deadline(&admission, 1000), INT64_MAX);
    add_range(1, 5, 0);
    review();
    assert_int_equal(admission_deadline(&admission, 1000), 1100);
    assert_false(admission_remove(&admission, &jobs[1]));
    add_range(6, 504, 0);
    assert_int_equal(admission_deadline(&admission, 1000), 1200);
    assert_true(admission_remove(&admission, &jobs[2]));
    assert_false(admission_remove(&admission, &jobs[6]));
}

TEST(a_job_that_leads_its_user_does_not_pass_one_that_waits_for_memory)
{
    add_range(1, 4, 0);
    review();
    add(5, 1)->facts.memory = 7 * GIB;
    add(6, 2);
    assert_string_equal(review(), "");
    admission_remove(&admission, &jobs[5]);
    assert_string_equal(review(), "6x1");
}

TEST(a_job_that_is_about_to_take_a_gpu_keeps_two_cores)
{
    gpu_room = 1;
    add_range(1, 6, 0);
    assert_string_equal(review(), "1x4 2x4 3x4 4x4 5x2");
}

#define TIMELINE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TIMELINE(jobs_start_until_the_cores_run_out_and_then_as_others_end),
        TIMELINE(each_gpu_in_use_keeps_two_cores),
        TIMELINE(a_job_on_a_large_host_gets_a_quarter_of_the_cores),
        TIMELINE(the_first_job_starts_however_small_the_host_is),
        TIMELINE(a_free_gpu_admits_one_job_until_that_job_fails_to_ask_for_it),
        TIMELINE(memory_that_jobs_are_yet_to_take_is_not_spare_even_for_a_free_gpu),
        TIMELINE(no_job_passes_one_that_waits_for_memory),
        TIMELINE(a_job_is_expected_to_take_what_its_users_last_job_of_that_name_took),
        TIMELINE(an_idle_or_blocked_job_gives_up_its_cores_unless_it_falls_back),
        TIMELINE(young_idle_jobs_keep_their_expected_memory_when_there_are_many),
        TIMELINE(higher_priorities_go_first_and_then_users_take_turns),
        TIMELINE(a_job_that_leads_its_user_does_not_wait_for_cores),
        TIMELINE(a_new_job_waits_for_the_review_unless_it_has_cores_of_its_own),
        TIMELINE(nothing_starts_during_recovery_and_restored_jobs_count),
        TIMELINE(a_long_line_is_reviewed_less_often_but_its_front_is_tried_when_a_job_ends),
        TIMELINE(a_job_that_leads_its_user_does_not_pass_one_that_waits_for_memory),
        TIMELINE(a_job_that_is_about_to_take_a_gpu_keeps_two_cores),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
