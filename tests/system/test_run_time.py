"""What counts towards --time: not the time in which a job wants a GPU and has none."""

import signal
import time

import pytest

from harness.waiting import read_line, wait_until
from system.test_recovery import MACHINE, await_saved, interrupt
from system.test_restart import start, step

LIMIT = 2  # seconds
TIMED = ("agarun", "--name", "job", "--time", f"{LIMIT}s")


@pytest.fixture
def one(new_broker):
    broker = new_broker()
    broker.start(*MACHINE)
    return broker


def outlast_limit(job):
    """Gives the job's keeper the time in which to end it wrongly."""
    until = time.monotonic() + LIMIT + 0.5
    wait_until(lambda: job.poll() is not None or time.monotonic() > until, "the limit has passed")
    assert job.poll() is None


@pytest.mark.parametrize(
    "launcher", [TIMED, ("agarun", "--name", "job", "agarun", *TIMED[3:])], ids=["own", "nested"]
)
def test_time_on_standby_does_not_count_and_time_on_the_gpu_does(one, puppet, launcher):
    holder = one.hold()
    job = puppet(one, launcher=launcher).does("enqueue")
    outlast_limit(job.process)
    holder.stdin.close()
    job.does("acquire -1")
    assert job.process.wait(30) == -signal.SIGTERM


def test_a_job_that_moves_on_and_off_has_what_is_left(one, puppet):
    holder = one.hold()
    job = puppet(one, launcher=("agarun", "--name", "job", "--time", "1h")).does("enqueue")
    wait_until(lambda: one.job("job")["seconds"] >= 2, "it has been on the CPU")
    assert one.job("job")["time_left"] == 3600
    holder.stdin.close()
    job.does("acquire -1")
    one.spawn("agarun", "--hold", "--name", "next", "cat")
    assert one.wait_for("next", "waiting")["starts_in"] in (3599, 3600)

    wait_until(lambda: one.job("job")["time_left"] < 3600, "its time runs")
    job.does("release", "enqueue")
    left = one.job("job")["time_left"]
    wait_until(lambda: one.job("job")["seconds"] >= 2, "it has been on the CPU again")
    assert one.job("job")["time_left"] == left


@pytest.mark.parametrize("flags", [(), ("--device", "cpu")])
def test_time_on_the_cpu_counts_for_a_job_that_has_not_asked(one, flags):
    one.hold()
    assert one.run("agarun", "--time", "200ms", *flags, "sleep", 600).returncode == -signal.SIGTERM


def test_it_counts_again_once_the_job_leaves_the_queue(one, puppet):
    one.hold()
    job = puppet(one, launcher=TIMED).does("enqueue", "release")
    assert job.process.wait(30) == -signal.SIGTERM


@pytest.mark.parametrize("how", ["kill", pytest.param("stop", marks=pytest.mark.full)])
def test_the_pause_outlasts_the_broker_and_the_program_need_not_come_back(one, puppet, how):
    holder = one.hold()
    job = puppet(one, launcher=TIMED).does("enqueue")
    await_saved(one, job="cpu")
    interrupt(one, how)
    outlast_limit(job.process)
    one.start(*MACHINE)
    outlast_limit(job.process)
    holder.stdin.close()
    job.does("acquire -1")
    one.kill()
    assert job.process.wait(30) == -signal.SIGTERM


def test_a_restartable_job_has_its_whole_time_in_the_second_run(one, program):
    holder = one.hold()
    job, notice = start(one, program, "--restartable", "--time", f"{LIMIT}s")
    outlast_limit(job)
    holder.stdin.close()
    wait_until(notice.exists, "it is told of the GPU")
    began = time.monotonic()
    step(job)
    read_line(job.stdout)
    one.kill()
    assert job.wait(30) == -signal.SIGTERM
    assert time.monotonic() - began >= LIMIT
