"""Programs with many threads. scripts/test-threads runs these under ThreadSanitizer, and fails on
any report of its."""

import pytest

from harness.broker import MIB
from harness.spender import SANITIZED, Spender
from harness.waiting import DEADLINE, read_line, wait_until

CHECKED = ("env", f"LD_PRELOAD={SANITIZED}") if SANITIZED.exists() else ()
RACE = ("race", "kernel", 1000, 10, 0)


@pytest.fixture
def small(simulate):
    return simulate("1x256M", "--cpu-cores", 64)


def log(broker):
    return "".join(path.read_text() for path in (broker.folder / "state").glob("*.log"))


def restart(broker):
    broker.kill()
    broker.start("--simulate", "1x256M", "--cpu-cores", 64)


def churn(broker, program, seed, *flags, rest_ms=0):
    command = (program("worker"), "churn", seed, 3, 8, rest_ms)
    return broker.spawn("agarun", *flags, *CHECKED, *command)


def verify(*churners):
    for job in churners:
        out, err = job.communicate(timeout=DEADLINE)
        assert (job.returncode, out) == (0, "verified\n"), err


def test_threads_share_handles_while_one_forks(small, program):
    small.output(program("threads"))


def test_threads_share_a_handle_through_the_death_of_brokers(small, program):
    job = small.spawn(program("survivors"))

    def grants():
        print(file=job.stdin, flush=True)
        return int(read_line(job.stdout))

    grants()
    for _ in range(3):
        restart(small)
        goal = grants() + 20
        wait_until(lambda goal=goal: grants() >= goal, "the new broker has served them")
    err = job.communicate(timeout=DEADLINE)[1]
    assert job.returncode == 0, err


@pytest.mark.parametrize("flags", [(), ("--swap",)], ids=["plain", "swap"])
def test_threads_allocate_under_a_cap(small, program, flags):
    job = Spender.start(small, program, "agarun", "--gpus", "0.5", *flags).begin()
    before = job.used()
    job.does(f"churn {16 * MIB}", "churn 4096")
    assert job.used() == before
    job.last_words()


def test_threads_launch_while_they_are_paced(small, program):
    rival = small.spawn("agarun", "--gpus", 0.5, *CHECKED, program("worker"), *RACE)
    print(file=rival.stdin, flush=True)
    read_line(rival.stdout)
    verify(churn(small, program, 1, "--gpus", 0.4))
    assert rival.communicate(timeout=DEADLINE) and rival.returncode == 0


def test_threads_allocate_and_launch_while_they_are_swapped_out(small, program):
    churners = [churn(small, program, seed, "--swap", rest_ms=400) for seed in range(2)]
    wait_until(lambda: "is to swap out" in log(small), "one has been told to swap out")
    restart(small)
    verify(*churners)
