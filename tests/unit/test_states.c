/* Every pair of state and event, for jobs and for members. */
#include "unit.h"

#include <string.h>

#include "broker/jobs/states.h"

/* A letter for each state, in the enum's order. */
#define JOB_LETTERS "IPWCGVRSE" /* V is SUSPENDING, and S is SUSPENDED */
#define MEMBER_LETTERS "ISWHRD"

/* Each row gives the next state after its event, for each state in turn. A dash is impossible. */
static const char *const job_rows[JOB_EVENTS] = {
    [JOB_IS_GRANTED] = "GGGG---G-",
    [JOB_GIVES_BACK] = "----III--",
    [JOB_HOLDS] = "----GGG--",
    [JOB_STARTS_SUSPENDING] = "----VVV--",
    [JOB_LETS_GO] = "----RRR--",
    [JOB_RESTS] = "IIII---I-",
    [JOB_SEEKS_ADMISSION] = "PPPP---P-",
    [JOB_BLOCKS] = "WWWW---W-",
    [JOB_COMPUTES] = "CCCC---C-",
    [JOB_IS_SUSPENDED] = "SSSS---S-",
    [JOB_ENDS] = "EEEE---E-",
};

static const char *const member_rows[MEMBER_EVENTS] = {
    [MEMBER_WAITS] = "WWW-WW",      [MEMBER_STANDS_BY] = "SSS-SS",  [MEMBER_TRIES] = "WW----",
    [MEMBER_DELEGATES] = "DDDDDD",  [MEMBER_IS_GRANTED] = "HHHHHH", [MEMBER_IS_EXCLUDED] = "IIIIRI",
    [MEMBER_IS_PLACED] = "-IDD--",  [MEMBER_GIVES_UP] = "IIIIRI",   [MEMBER_LETS_GO] = "IIIRRI",
    [MEMBER_IS_CLEARED] = "IIIIII",
};

static char letter_of(const char *letters, int next)
{
    return (char)(next < 0 ? '-' : letters[next]);
}

TEST(each_event_takes_a_job_where_the_table_says)
{
    assert_int_equal(strlen(JOB_LETTERS), JOB_STATES);
    for (enum job_event event = 0; event < JOB_EVENTS; event++) {
        char row[JOB_STATES + 1] = "";

        for (enum job_state from = 0; from < JOB_STATES; from++)
            row[from] = letter_of(JOB_LETTERS, job_state_after(from, event));
        assert_non_null(job_rows[event]);
        assert_string_equal(row, job_rows[event]);
    }
}

TEST(each_event_takes_a_member_where_the_table_says)
{
    assert_int_equal(strlen(MEMBER_LETTERS), MEMBER_STATES);
    for (enum member_event event = 0; event < MEMBER_EVENTS; event++) {
        char row[MEMBER_STATES + 1] = "";

        for (enum member_state from = 0; from < MEMBER_STATES; from++)
            row[from] = letter_of(MEMBER_LETTERS, member_state_after(from, event));
        assert_non_null(member_rows[event]);
        assert_string_equal(row, member_rows[event]);
    }
}

TEST(only_the_schedulers_events_give_or_take_a_grant)
{
    for (enum job_event event = 0; event < JOB_EVENTS; event++) {
        for (enum job_state from = 0; from < JOB_STATES; from++) {
            int next = job_state_after(from, event);

            if (next >= 0)
                assert_int_equal(job_state_has_grant(next) - job_state_has_grant(from),
                                 (event == JOB_IS_GRANTED) - (event == JOB_GIVES_BACK));
        }
    }
}

TEST(status_has_a_name_for_each_state_of_a_live_job)
{
    static const char *const names[JOB_ENDED] = {
        [JOB_IDLE] = "idle",     [JOB_PENDING] = "waiting",   [JOB_WAITING] = "waiting",
        [JOB_ON_CPU] = "cpu",    [JOB_ON_GPU] = "gpu",        [JOB_SUSPENDING] = "gpu",
        [JOB_RELEASING] = "gpu", [JOB_SUSPENDED] = "swapped",
    };

    for (enum job_state each = 0; each < JOB_ENDED; each++)
        assert_string_equal(phase_names[job_state_phase(each)], names[each]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_event_takes_a_job_where_the_table_says),
        cmocka_unit_test(each_event_takes_a_member_where_the_table_says),
        cmocka_unit_test(only_the_schedulers_events_give_or_take_a_grant),
        cmocka_unit_test(status_has_a_name_for_each_state_of_a_live_job),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
