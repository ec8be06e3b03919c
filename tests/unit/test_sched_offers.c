/* Jobs on the CPU that answer at once, late or never, played by the scheduler's own deadlines. */
#include "unit.h"

#include <sys/param.h>

#include "sched/sched.h"

#define JOBS 40
#define MIXES 5000
#define SECOND INT64_C(1000)
#define NEVER INT64_MAX
#define SLOW_MS 3100
#define RUN_MS 7000

enum kind {
    WAITER,
    PROMPT,   /* answers in tens of milliseconds */
    SILENT,   /* is stopped */
    SLOW,     /* looks every few seconds */
    STUBBORN, /* answers pings, and ignores offers */
    POLLING,  /* like SLOW, and says how long it had not looked */
    MUTE,     /* takes offers at once, and never answers pings */
};

struct job {
    enum kind kind;
    int64_t next; /* when it next looks, or ends */
    int64_t started;
};

static struct sched *sched;
static struct job jobs[JOBS];
static unsigned job_count;
static unsigned gpu_count;
static int64_t now;
static int64_t last_start;

static void send(struct sched_event event)
{
    const struct sched_action *action;

    event.now = now;
    for (size_t left = sched_step(sched, &event, &action); left; left--, action++) {
        struct job *job = &jobs[action->job];

        if (action->state == SCHED_GRANTED) {
            job->started = last_start = now;
            job->next = now + RUN_MS;
        } else if (job->kind != WAITER && job->kind != SILENT && job->next == NEVER) {
            job->next = now + 40;
        }
    }
}

static void start(enum sched_policy policy, unsigned gpus)
{
    struct sched_settings settings = sched_settings_for(policy);

    sched_free(sched);
    sched = sched_new();
    now = job_count = 0;
    gpu_count = gpus;
    send((struct sched_event){.type = SCHED_CONFIGURE, .settings = &settings});
    for (int index = 0; index < (int)gpus; index++)
        send((struct sched_event){.type = SCHED_UPDATE, .index = index, .gpu.memory = 100});
}

static bool is_slow(enum kind kind)
{
    return kind == SLOW || kind == POLLING;
}

static unsigned add(enum kind kind, unsigned gpus)
{
    unsigned id = job_count++;

    jobs[id] = (struct job){kind, is_slow(kind) ? now + 700 + 53 * (int64_t)id : NEVER, NEVER};
    send((struct sched_event){.type = kind == WAITER ? SCHED_WAIT : SCHED_STANDBY,
                              .job = id,
                              .request = {.demand.gpus = (uint64_t)gpus * DEMAND_ONE_GPU,
                                          .eligible = gpu_set_of((int)gpu_count) - 1}});
    return id;
}

static void add_many(enum kind kind, unsigned count)
{
    while (count--)
        add(kind, 1);
}

static void act(unsigned id)
{
    struct sched_ticket ticket = sched_ticket(sched, id);
    struct job *job = &jobs[id];
    int64_t gap = job->kind == POLLING || job->kind == STUBBORN ? SLOW_MS : 0;

    job->next = is_slow(job->kind) && ticket.state != SCHED_GRANTED ? now + SLOW_MS : NEVER;
    if (ticket.state == SCHED_GRANTED)
        send((struct sched_event){.type = SCHED_LEAVE, .job = id});
    else if (ticket.state == SCHED_OFFERED && job->kind != STUBBORN)
        send((struct sched_event){.type = SCHED_TRY, .job = id});
    else if (ticket.pinged && job->kind != MUTE)
        send((struct sched_event){.type = SCHED_PONG, .job = id, .microseconds = gap * 1000});
}

static void advance(int64_t end)
{
    unsigned first = 0;

    for (unsigned id = 0; id < job_count; id++)
        first = jobs[id].next < jobs[first].next ? id : first;
    assert_true(sched_deadline(sched) > now);
    now = sched_deadline(sched) < end ? sched_deadline(sched) : end;
    if (jobs[first].next <= now) {
        now = jobs[first].next;
        act(first);
    }
    send((struct sched_event){.type = SCHED_TICK});
}

static void play_until(int64_t end)
{
    while (now < end)
        advance(end);
}

TEST(any_number_of_silent_jobs_cost_one_offer_under_every_policy)
{
    for (enum sched_policy policy = SCHED_SIMPLE; sched_policy_names[policy]; policy++) {
        start(policy, 1);
        add(WAITER, 1);
        add_many(SILENT, 30);

        unsigned first = add(WAITER, 1);
        unsigned second = add(WAITER, 1);

        play_until(60 * SECOND);
        assert_int_equal(jobs[first].started, RUN_MS + SCHED_OFFER_MS);
        assert_int_equal(jobs[second].started, jobs[first].started + RUN_MS);
    }
}

TEST(a_prompt_job_behind_silent_ones_wins_its_turn)
{
    start(SCHED_ADAPTIVE, 1);
    add(WAITER, 1);
    add_many(SILENT, 30);

    unsigned prompt = add(PROMPT, 1);
    unsigned waiter = add(WAITER, 1);

    play_until(60 * SECOND);
    assert_in_range(jobs[prompt].started, RUN_MS, RUN_MS + SECOND);
    assert_int_equal(jobs[waiter].started, jobs[prompt].started + RUN_MS);
}

TEST(a_gang_loses_no_more_for_needing_every_gpu)
{
    start(SCHED_ADAPTIVE, 4);
    for (int gpu = 0; gpu < 4; gpu++) {
        add(WAITER, 1);
        play_until(now + 300);
    }
    add_many(SILENT, 20);

    unsigned gang = add(WAITER, 4);

    play_until(60 * SECOND);
    assert_in_range(jobs[gang].started, jobs[3].started + RUN_MS,
                    jobs[3].started + RUN_MS + SCHED_OFFER_MS);
}

TEST(jobs_that_answer_only_pings_cost_two_offers)
{
    start(SCHED_ADAPTIVE, 1);
    add(WAITER, 1);
    add_many(STUBBORN, 30);

    unsigned first = add(WAITER, 1);
    unsigned second = add(WAITER, 1);

    play_until(60 * SECOND);
    assert_int_equal(jobs[first].started, RUN_MS + 2 * SCHED_OFFER_MS);
    assert_int_equal(jobs[second].started, jobs[first].started + RUN_MS);
}

TEST(a_job_keeps_its_place_after_one_missed_turn_and_not_after_two)
{
    start(SCHED_ADAPTIVE, 1);
    add(WAITER, 1);

    unsigned sleeper = add(SILENT, 1);

    add_many(WAITER, 4);
    for (size_t turn = 1; turn <= 2; turn++) {
        play_until((int64_t)turn * RUN_MS + 2 * SECOND);
        assert_int_equal(sched_reason(sched, sleeper), SCHED_SILENT);
        send((struct sched_event){.type = SCHED_PONG, .job = sleeper});
        assert_int_equal(sched_place(sched, sleeper), turn == 1 ? 1 : 3);
    }
}

TEST(slow_jobs_do_not_take_an_offer_from_each_other_for_ever)
{
    start(SCHED_ADAPTIVE, 1);
    add(WAITER, 1);
    add_many(SLOW, 5);
    play_until(RUN_MS + INT64_C(5) * (RUN_MS + SLOW_MS));
    for (unsigned id = 1; id < job_count; id++)
        assert_true(jobs[id].started < NEVER);
}

/* Keeps two jobs waiting until the job has started, or the time has come. Returns the longest that
 * the GPU stood idle before one of them started. */
static int64_t play_stream(unsigned id, int64_t end)
{
    int64_t longest = 0;

    while (jobs[id].started == NEVER && now < end) {
        int64_t freed = last_start + RUN_MS;

        while (job_count < JOBS &&
               (jobs[job_count - 2].kind != WAITER || jobs[job_count - 2].started != NEVER))
            add(WAITER, 1);
        advance(end);
        if (last_start >= freed && jobs[id].started == NEVER)
            longest = MAX(longest, last_start - freed);
    }
    return longest;
}

TEST(jobs_that_look_every_few_seconds_do_not_starve_behind_later_ones)
{
    for (enum sched_policy policy = SCHED_SIMPLE; sched_policy_names[policy]; policy++) {
        start(policy, 1);
        add(WAITER, 1);
        add_many(POLLING, 3);
        for (unsigned id = 1; id <= 3; id++) {
            play_stream(id, INT64_C(12) * RUN_MS);
            assert_true(jobs[id].started < NEVER);
        }
    }
}

TEST(a_slow_job_that_is_then_stopped_has_one_long_offer)
{
    start(SCHED_ADAPTIVE, 1);
    add(WAITER, 1);

    unsigned slow = add(POLLING, 1);

    assert_int_equal(play_stream(slow, INT64_C(3) * RUN_MS), SCHED_OFFER_MS);
    jobs[slow] = (struct job){SILENT, NEVER, NEVER};
    assert_in_range(play_stream(slow, INT64_C(7) * RUN_MS), SLOW_MS, 2 * SLOW_MS);
    assert_int_equal(play_stream(slow, INT64_C(20) * RUN_MS), 0);
}

TEST(a_job_that_answers_pings_at_once_gets_no_long_offer)
{
    start(SCHED_ADAPTIVE, 1);
    add(WAITER, 1);
    assert_int_equal(play_stream(add(STUBBORN, 1), INT64_C(20) * RUN_MS), SCHED_OFFER_MS);
}

TEST(a_job_that_cannot_answer_pings_does_not_starve)
{
    for (enum sched_policy policy = SCHED_SIMPLE; sched_policy_names[policy]; policy++) {
        struct sched_settings settings = sched_settings_for(policy);

        settings.ageing = 60 * SECOND;
        start(policy, 1);
        send((struct sched_event){.type = SCHED_CONFIGURE, .settings = &settings});
        add(WAITER, 1);
        add(SILENT, 1);

        unsigned mute = add(MUTE, 1);

        assert_int_equal(play_stream(mute, INT64_C(35) * RUN_MS), SCHED_OFFER_MS);
        assert_true(jobs[mute].started < NEVER);
    }
}

/* Whether the job would start now, but for an offer to a job that is not prompt. */
static bool is_held_up_by_offers(unsigned waiter, unsigned gpus)
{
    unsigned free = gpu_count;
    bool offered = false;

    for (unsigned id = 0; id < job_count; id++) {
        struct sched_ticket ticket = sched_ticket(sched, id);

        if (ticket.state == SCHED_OFFERED && jobs[id].kind != PROMPT)
            offered = true;
        else if (ticket.state == SCHED_QUEUED && id < waiter && jobs[id].kind <= PROMPT)
            return false;
        else
            free -= gpu_set_count(ticket.gpus);
    }
    return offered && free >= gpus;
}

static unsigned random_gang(uint64_t *seed)
{
    return 1 + random_below(seed, MAX(gpu_count, 1));
}

struct loss {
    int64_t in_all;
    int64_t in_a_row; /* with no job starting in between */
};

/* What offers cost a job that waits behind a random queue of the kinds up to `last`. */
static struct loss play_mix(uint64_t seed, enum kind last)
{
    struct loss loss = {0};
    int64_t since = 0;

    start(seed % 2 ? SCHED_ADAPTIVE : SCHED_FIRST_COME, 1 + (unsigned)(seed / 2 % 4));
    for (unsigned gpu = 0; gpu < gpu_count; gpu++) {
        add(WAITER, 1);
        play_until(now + random_below(&seed, 700));
    }
    for (unsigned left = random_below(&seed, 20); left; left--) {
        enum kind kind = random_below(&seed, last + 1);

        add(kind, random_below(&seed, 4) ? 1 : random_gang(&seed));
    }

    unsigned gpus = random_gang(&seed);
    unsigned waiter = add(WAITER, gpus);

    while (jobs[waiter].started == NEVER) {
        bool held_up = is_held_up_by_offers(waiter, gpus);
        int64_t before = now;

        assert_true(now < 1000 * SECOND);
        advance(now + SECOND);
        loss.in_all += held_up ? now - before : 0;
        since = held_up ? since : now;
        loss.in_a_row = MAX(loss.in_a_row, now - since);
        since = MAX(since, last_start);
    }
    return loss;
}

TEST(silent_jobs_cost_a_waiting_one_less_than_a_second_in_all)
{
    int64_t worst = 0;

    for (uint64_t seed = 1; seed <= MIXES; seed++) {
        int64_t lost = play_mix(seed, SILENT).in_all;

        worst = MAX(worst, lost);
    }
    assert_in_range(worst, SCHED_OFFER_MS, SECOND);
}

/* Jobs that answer a ping and then miss an offer cannot be told from prompt ones beforehand. */
TEST(no_mix_of_jobs_holds_up_a_waiting_one_for_a_second_in_a_row)
{
    int64_t worst = 0;

    for (uint64_t seed = 1; seed <= MIXES; seed++) {
        int64_t lost = play_mix(seed, STUBBORN).in_a_row;

        worst = MAX(worst, lost);
    }
    assert_in_range(worst, 2 * SCHED_OFFER_MS, SECOND);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_number_of_silent_jobs_cost_one_offer_under_every_policy),
        cmocka_unit_test(a_prompt_job_behind_silent_ones_wins_its_turn),
        cmocka_unit_test(a_gang_loses_no_more_for_needing_every_gpu),
        cmocka_unit_test(jobs_that_answer_only_pings_cost_two_offers),
        cmocka_unit_test(a_job_keeps_its_place_after_one_missed_turn_and_not_after_two),
        cmocka_unit_test(slow_jobs_do_not_take_an_offer_from_each_other_for_ever),
        cmocka_unit_test(jobs_that_look_every_few_seconds_do_not_starve_behind_later_ones),
        cmocka_unit_test(a_slow_job_that_is_then_stopped_has_one_long_offer),
        cmocka_unit_test(a_job_that_answers_pings_at_once_gets_no_long_offer),
        cmocka_unit_test(a_job_that_cannot_answer_pings_does_not_starve),
        cmocka_unit_test(silent_jobs_cost_a_waiting_one_less_than_a_second_in_all),
        cmocka_unit_test(no_mix_of_jobs_holds_up_a_waiting_one_for_a_second_in_a_row),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);

    sched_free(sched);
    return failed;
}
