/* The ledger, with many processes changing it while they are stopped and killed. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "fixture.h"
#include "machine/lifeline.h"
#include "machine/xid.h"

enum {
    RIVALS = 6,
    ROUNDS = 150,
};

static struct ledger_account open_account(unsigned gpu)
{
    return (struct ledger_account){
        .machine = &machine, .gpu = gpu, .ticket = lifeline_attach(&machine)};
}

static pid_t spawn(void (*body)(atomic_uint *counter), atomic_uint *counter)
{
    pid_t pid = fork();
    assert_true(pid >= 0);
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        body(counter);
        _exit(0);
    }
    return pid;
}

static void end(pid_t pid)
{
    kill(pid, SIGKILL);
    assert_int_equal(waitpid(pid, NULL, 0), pid);
}

static atomic_uint *shared_counter(void)
{
    void *page =
        mmap(NULL, sizeof(atomic_uint), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(page, MAP_FAILED);
    return page;
}

static void wait_until_at_least(const atomic_uint *counter, unsigned target)
{
    uint64_t deadline = clock_now() + 60 * NS_PER_S;
    while (*counter < target) {
        assert_true(clock_now() < deadline);
        clock_sleep_until(clock_now() + NS_PER_MS / 10);
    }
}

static void churn(atomic_uint *cycles)
{
    struct ledger_account account = open_account(0);
    for (;; ++*cycles) {
        if (ledger_add_context(&account) != LEDGER_OK)
            continue;
        if (ledger_charge(&account, 100 * MIB) == LEDGER_OK)
            ledger_refund(&account, 100 * MIB);
        ledger_remove_context(&account);
    }
}

TEST(stopped_and_killed_processes_neither_block_nor_leak)
{
    atomic_uint *cycles = shared_counter();
    pid_t rivals[RIVALS];
    for (int i = 0; i < RIVALS; i++)
        rivals[i] = spawn(churn, cycles);
    for (int round = 0; round < ROUNDS; round++) {
        pid_t *victim = &rivals[round % RIVALS];
        kill(*victim, SIGSTOP);
        waitpid(*victim, NULL, WUNTRACED);
        wait_until_at_least(cycles, *cycles + 20);
        assert_true(used(0) <= CARD);
        end(*victim);
        *victim = spawn(churn, cycles);
    }
    for (int i = 0; i < RIVALS; i++)
        end(rivals[i]);
    assert_int_equal(used(0), 0);
    for (int slot = 0; slot < GPU_SLOTS; slot++)
        assert_int_equal(machine_gpu(&machine, 0)->slots[slot].owner, 0);
}

/* Counts in counters[1] each page that it gets, and in counters[0] that it has finished. */
static void grab(atomic_uint *counters)
{
    struct ledger_account account = open_account(1);
    if (ledger_add_context(&account) == LEDGER_OK)
        while (ledger_charge(&account, 1) == LEDGER_OK)
            counters[1]++;
    counters[0]++;
    pause();
}

TEST(rivals_get_exactly_the_card_between_them)
{
    atomic_uint *counters = shared_counter();
    pid_t rivals[RIVALS];
    struct ledger_report report;
    for (int i = 0; i < RIVALS; i++)
        rivals[i] = spawn(grab, counters);
    wait_until_at_least(&counters[0], RIVALS);
    ledger_report(&machine, 1, &report);
    assert_int_equal(report.used, CARD);
    assert_int_equal((uint64_t)counters[1] * LEDGER_PAGE + report.count * CONTEXT, CARD);
    assert_int_equal(machine_gpu(&machine, 1)->most_processes, report.count);
    for (int i = 0; i < RIVALS; i++)
        end(rivals[i]);
    assert_int_equal(used(1), 0);
}

TEST(a_card_holds_128_contexts)
{
    struct ledger_account account = open_account(0);
    for (int i = 0; i < 128; i++)
        OK(ledger_add_context(&account));
    FAILS(ledger_add_context(&account), LEDGER_FULL);
    FAILS(ledger_charge(&account, UINT64_MAX), LEDGER_FULL);
    while (account.contexts > 0)
        ledger_remove_context(&account);
    assert_int_equal(used(0), 0);
}

TEST(a_slow_listener_loses_the_oldest_xids)
{
    struct gpu *gpu = machine_gpu(&machine, 0);
    uint32_t cursor = 0;
    uint32_t xid;
    for (uint32_t i = 0; i < GPU_XID_RING + 3; i++)
        xid_raise(gpu, i);
    for (uint32_t i = 3; i < GPU_XID_RING + 3; i++) {
        assert_true(xid_next(gpu, &cursor, &xid));
        assert_int_equal(xid, i);
    }
    assert_false(xid_next(gpu, &cursor, &xid));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stopped_and_killed_processes_neither_block_nor_leak),
        cmocka_unit_test(rivals_get_exactly_the_card_between_them),
        cmocka_unit_test(a_card_holds_128_contexts),
        cmocka_unit_test(a_slow_listener_loses_the_oldest_xids),
    };
    return cmocka_run_group_tests(tests, fixture_setup, fixture_teardown);
}
