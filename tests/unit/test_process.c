#include "unit.h"

#include <signal.h>
#include <unistd.h>

#include "common/process.h"

static pid_t start_child(void)
{
    pid_t child = fork();

    assert_true(child >= 0);
    if (child == 0) {
        alarm(60);
        pause();
        _exit(0);
    }
    return child;
}

TEST(a_signal_spares_a_later_process_with_the_same_pid)
{
    struct process_id child = process_identify(start_child());
    struct process_id earlier = {child.pid, child.started - 1};
    int status;

    assert_true(process_signal(earlier, SIGKILL));
    assert_true(process_signal(child, SIGUSR1));
    assert_int_equal(waitpid(child.pid, &status, 0), child.pid);
    assert_int_equal(process_exit_code(status), 128 + SIGUSR1);
}

static bool stop_at_self(const struct process *process, void *context)
{
    pid_t *last = context;

    *last = process->id.pid;
    return *last != getpid();
}

TEST(a_scan_stops_when_its_visitor_says_so)
{
    pid_t child = start_child();
    pid_t last = 0;

    process_scan(stop_at_self, &last);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    assert_int_equal(last, getpid());
}

TEST(a_field_is_what_follows_its_prefix_at_the_start_of_a_line)
{
    char value[5];

    assert_true(process_field(getpid(), "status", "Name:\t", value, sizeof value));
    assert_string_equal(value, "test");
    assert_false(process_field(getpid(), "status", "ame:\t", value, sizeof value));
    assert_string_equal(value, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_signal_spares_a_later_process_with_the_same_pid),
        cmocka_unit_test(a_scan_stops_when_its_visitor_says_so),
        cmocka_unit_test(a_field_is_what_follows_its_prefix_at_the_start_of_a_line),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
