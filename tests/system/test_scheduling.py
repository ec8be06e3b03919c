"""Priorities, limits, moving off and learning, through the real commands."""

import signal
import time

import pytest

from harness.broker import GIB, MIB, one_line
from harness.puppet import BUSY, INVALID, OK
from harness.waiting import has_ended, read_line, wait_until


def queue(broker, name, *flags):
    job = broker.spawn("agarun", "--hold", "--name", name, *flags, "cat")
    broker.wait_for(name, "waiting")
    return job


def places(broker):
    waiting = [job for job in broker.status()["jobs"] if job["place"]]
    return [job["name"] for job in sorted(waiting, key=lambda job: job["place"])]


def report_steps(job, seconds):
    """The first is warm-up, and the second fills a second."""
    job.does("step 100", f"step {seconds}")


# Priorities.


def test_a_higher_priority_goes_first_and_status_says_why(simulate):
    broker = simulate("1")
    assert broker.status()["scheduler"] == "adaptive"
    holder = broker.hold()
    queue(broker, "low", "--priority", "low")
    queue(broker, "normal")
    high = queue(broker, "high", "--priority", "HIGH")
    assert "number 1 in the queue" in read_line(high.stderr)
    assert places(broker) == ["high", "normal", "low"]

    holder.communicate()
    job = broker.wait_for("high", "gpu")
    assert (job["priority"], job["reason"]) == ("high", "it has a higher priority")
    row = next(row for row in broker.output("gpu_assigner", "status").split("\n") if "on 0" in row)
    assert row.split()[5] == "high" and row.endswith("1 GPU on 0: it has a higher priority")


def test_a_priority_can_be_changed_while_the_job_waits(simulate):
    broker = simulate("1")
    holder = broker.hold()
    queue(broker, "first")
    queue(broker, "second")
    number = broker.job("second")["id"]
    said = broker.output("gpu_assigner", "priority", number, "high")
    assert said == f"Job {number} has high priority"
    assert places(broker) == ["second", "first"]
    broker.output("gpu_assigner", "priority", number, "normal")
    assert places(broker) == ["first", "second"]
    broker.output("gpu_assigner", "priority", broker.job("first")["id"], "low")
    holder.communicate()
    broker.wait_for("second", "gpu")
    wait_until(lambda: not broker.job("holder"), "the holder has ended")
    assert broker.run("gpu_assigner", "priority", 1, "low").returncode == 66


def test_the_simple_scheduler_keeps_to_arrival_and_whole_gpus(simulate):
    broker = simulate("1", "--scheduler", "simple")
    broker.hold("--gpus", "0.25")
    queue(broker, "first", "--gpus", "0.25")
    queue(broker, "second", "--priority", "high")
    assert places(broker) == ["first", "second"]


# Time limits.


def test_a_job_is_ended_at_its_time_with_all_its_processes(broker):
    began = time.monotonic()
    result = broker.run(
        "agarun", "--hold", "--time", "300ms", "sh", "-c", "sleep 600 & echo $!; wait"
    )
    assert time.monotonic() - began >= 0.3
    assert result.returncode == -signal.SIGTERM
    assert "ended after its --time of 300ms" in one_line(result.stderr)
    wait_until(lambda: has_ended(int(result.stdout)), "its child has ended")
    broker.wait_until_empty()


def test_the_limit_also_ends_what_the_program_left_on_the_gpu(broker, program):
    script = 'exec 3<&0; "$0" <&3 &'
    job = broker.spawn("agarun", "--hold", "--time", "1s", "sh", "-c", script, program("gpu_user"))
    read_line(job.stdout)
    assert job.wait(30) == 0
    broker.wait_until_empty()


def test_a_job_that_ends_in_time_is_left_alone(broker):
    result = broker.run("agarun", "--time", "1h", "sh", "-c", "exit 3")
    assert (result.returncode, result.stderr) == (3, "")


def test_the_limit_needs_no_broker(simulate):
    broker = simulate("1")
    job = broker.hold("--time", "1s")
    broker.kill()
    assert job.wait(30) == -signal.SIGTERM


@pytest.mark.full
def test_a_job_that_ignores_the_first_signal_is_killed(broker):
    script = "trap 'echo saving' TERM; while :; do sleep 0.1; done 2>/dev/null"
    result = broker.run("agarun", "--time", "500ms", "sh", "-c", script)
    assert (result.returncode, result.stdout) == (-signal.SIGKILL, "saving\n")
    assert "--time" in one_line(result.stderr)


def run_after_waiting(broker, gpu_user, limit, seconds):
    """Returns the job, and a time before it had the GPU."""
    holder = broker.hold()
    job = broker.spawn("agarun", "--name", "job", "--time", limit, gpu_user)
    broker.wait_for("job", "waiting")
    wait_until(lambda: broker.job("job")["seconds"] >= seconds, "it has waited long enough")
    began = time.monotonic()
    holder.communicate()
    read_line(job.stdout)
    return job, began


def test_waiting_for_a_gpu_does_not_count_as_running(simulate, program):
    job, _ = run_after_waiting(simulate("1"), program("gpu_user"), "1s", 2)
    assert job.wait(30) == -signal.SIGTERM


@pytest.mark.full
def test_a_broker_that_dies_does_not_make_past_waiting_count(simulate, program):
    broker = simulate("1")
    job, began = run_after_waiting(broker, program("gpu_user"), "5s", 3)
    broker.kill()
    assert job.wait(30) == -signal.SIGTERM
    assert time.monotonic() - began >= 2.5


def test_status_estimates_starts_from_limits(simulate):
    broker = simulate("1")
    broker.hold("--time", "1h")
    queue(broker, "next", "--time", "30m")
    queue(broker, "endless")
    queue(broker, "last")
    jobs = broker.status()["jobs"]
    assert jobs[0]["time_left"] == pytest.approx(3600, abs=60)
    assert [job["starts_in"] for job in jobs] == pytest.approx([None, 3600, 5400, None], abs=60)
    table = broker.output("gpu_assigner", "status")
    assert "number 2 in the queue, starts in about 1h" in table and " more: its turn came" in table


def test_only_a_short_job_is_backfilled_into_a_reservation(broker):
    broker.hold("--time", "1h")
    queue(broker, "pair", "--gpus", "2")
    queue(broker, "long", "--time", "2h")
    assert "ahead of it that needs several" in broker.job("long")["reason"]
    broker.hold("--time", "10m", name="short")
    assert "should end before" in broker.job("short")["reason"]


def test_a_gpu_can_be_kept_for_short_jobs(simulate):
    broker = simulate("2", "--short-gpus", "1", "--short-time", "5m")
    broker.hold()
    queue(broker, "long", "--time", "6m")
    assert "kept for jobs that declare a short --time" in broker.job("long")["reason"]
    assert (
        broker.output("agarun", "--hold", "--time", "5m", "printenv", "AGA_GPU_UUIDS")
        == broker.uuids()[1]
    )
    refused = broker.run("agarun", "--gpus", "2", "true")
    assert refused.returncode == 1 and "--time of 5m" in one_line(refused.stderr)


# Placement.


def test_a_job_of_two_gpus_gets_two_on_one_switch(simulate):
    broker = simulate("4")
    broker.hold("--on", "0")
    broker.hold("--gpus", "2", name="pair")
    assert broker.job("pair")["gpus"] == broker.uuids()[2:]


def test_an_automatic_job_begins_with_a_whole_gpu_and_is_measured(broker):
    script = 'echo "$AGA_JOB_AUTO ${AGA_JOB_LEDGER:+ledger} ${LD_PRELOAD##*/}"; cat'
    job = broker.spawn("agarun", "--hold", "--gpus", "auto", "--name", "job", "sh", "-c", script)
    assert read_line(job.stdout).startswith("1 ledger ")
    assert broker.job("job")["memory_granted"] == 7.5 * GIB
    assert broker.run("agarun", "printenv", "AGA_JOB_AUTO", env={"AGA_JOB_AUTO": "1"}).stdout == ""


# Moving off.


@pytest.fixture
def eager(simulate):
    return simulate("1", "--move-after", "1ms")


def test_a_movable_holder_is_asked_off_and_comes_back(eager, puppet):
    job = puppet(eager).does("movable 1", "acquire -1")
    assert job("should_move") == 0
    urgent = queue(eager, "urgent", "--priority", "high")
    assert job("readable 30000") == 1 and job("should_move") == 1
    assert (
        job.does("describe").text == "asked to move off GPU 0: a job of higher priority is waiting"
    )
    assert eager.job("puppet")["reason"].startswith("asked to move off, since a job of higher")
    assert eager.job("urgent")["reason"] == "another job has been asked to move off for it"

    job.does("release", "enqueue")
    eager.wait_for("urgent", "gpu")
    assert (job("should_move"), job("readable 0"), job("try")) == (0, 0, BUSY)
    urgent.communicate()
    assert job("readable 30000") == 1
    assert (job("should_move"), job("try"), job("should_move")) == (1, OK, 0)


@pytest.mark.parametrize("end", ["declined", "withdrawn", "broker dies"])
def test_a_request_to_move_off_can_end_with_the_job_where_it_was(eager, puppet, end):
    job = puppet(eager).does("movable 1", "acquire -1")
    urgent = queue(eager, "urgent", "--priority", "high")
    assert job("readable 30000") == 1 and job("should_move") == 1
    if end == "declined":
        job.does("decline")
        assert eager.job("urgent")["reason"] == "every GPU that it can use is taken"
    elif end == "withdrawn":
        urgent.kill()
    else:
        eager.kill()
    wait_until(lambda: job("should_move") == 0, "the request has ended")
    assert job("count") == 1


def test_only_a_job_that_could_free_its_gpu_is_asked(simulate, puppet):
    broker = simulate("4", "--move-after", "1ms")
    fixed = puppet(broker, "fixed").does("acquire -1")
    held = puppet(broker, "held", ("agarun", "--name", "held", "--hold"))
    held.does("movable 1", "acquire -1")
    joined = puppet(
        broker,
        "joined",
        ("agarun", "--name", "joined", "sh", "-c", 'echo "$AGA_JOB_KEY" >key; exec "$0"'),
    )
    joined.does("movable 1", "acquire -1")
    key = (broker.folder / "key").read_text().strip()
    puppet(broker, "sibling", env={"AGA_JOB_KEY": key}).does("acquire -1")
    free = puppet(broker, "free").does("movable 1", "acquire -1")
    assert [job["name"] for job in broker.status()["jobs"] if job["movable"]] == ["free"]

    queue(broker, "urgent", "--priority", "high")
    assert free("readable 30000") == 1
    assert [job("should_move") for job in (fixed, held, joined, free)] == [0, 0, 0, 1]


# Learning.


def test_a_job_that_seems_slower_on_a_gpu_is_still_offered_an_idle_one(simulate, puppet):
    broker = simulate("1")
    job = puppet(broker).does("movable 1", "acquire -1")
    report_steps(job, 4)
    job.does("release")
    holder = broker.hold()
    job.does("enqueue")
    report_steps(job, 1)
    wait_until(lambda: broker.job("puppet")["estimate"]["speed_up"] == 0.25, "it is timed")
    holder.communicate()
    assert job("readable 30000") == 1 and job("try") == OK


def test_the_job_that_gains_more_is_offered_the_gpu_first(simulate, puppet):
    broker = simulate("1")
    jobs = {name: puppet(broker, name) for name in ("slight", "great")}
    for job in jobs.values():
        report_steps(job.does("acquire -1"), 1)
        job.does("release")
    holder = broker.hold()
    for job, seconds in zip(jobs.values(), (2, 40), strict=True):
        report_steps(job.does("enqueue"), seconds)
    wait_until(lambda: places(broker) == ["great", "slight"], "the order has changed")
    holder.communicate()
    assert jobs["great"]("readable 30000") == 1
    assert broker.job("great")["reason"].endswith("it gains more from a GPU")
    assert "speed-up 40.0x" in broker.output("gpu_assigner", "status")


def test_a_commands_history_is_its_own_and_only_of_runs_that_succeed(simulate):
    broker = simulate("1")
    command = ("sh", "-c", 'read status; exit "$status"')

    def is_known(*words):
        job = broker.spawn("agarun", "--hold", "--name", "again", *words)
        seconds = broker.wait_for("again", "waiting")["estimate"]["seconds_left"]
        job.kill()
        wait_until(lambda: not broker.job("again"), "it has gone")
        return seconds is not None

    for status in (1, 0):
        job = broker.spawn("agarun", "--hold", "--name", "run", *command)
        broker.wait_for("run", "gpu")
        job.communicate(f"{status}\n")
        holder = broker.hold()
        assert is_known(*command) == (status == 0)
        assert not is_known(*command, "other")
        holder.communicate()


@pytest.mark.parametrize(
    ("flags", "hint", "granted"),
    [
        ([], 0, 7.5 * GIB),
        (["--mem-est-start-count", "1"], 0, 1.1 * 1.5 * GIB),
        (["--mem-est-start-count", "1", "--mem-est-fixed-ratio", "2"], 4 * GIB, 3 * GIB),
        (["--mem-est-start-count", "1", "--mem-est-select-strategy", "max"], 4 * GIB, 4 * GIB),
    ],
    ids=["too few runs", "measured", "ratio", "max"],
)
def test_gpu_sharing_packs_by_the_estimators_settings(simulate, puppet, flags, hint, granted):
    broker = simulate("1", *flags, "--scheduler", "gpu-sharing")
    job = puppet(broker).does(f"memory {hint}", "acquire -1", f"peak {GIB}")
    job.does("release", "acquire -1")
    assert broker.job("puppet")["memory_granted"] == pytest.approx(granted, abs=MIB)


def test_gpu_affinity_backfills_by_the_default_run_time(simulate):
    broker = simulate(
        "2", "--scheduler", "gpu-affinity", "--exe-est-default-execution-time", "60000"
    )
    broker.hold("--time", "1h")
    queue(broker, "pair", "--gpus", "2")
    broker.hold(name="unknown")
    assert "should end before" in broker.job("unknown")["reason"]


# Mistakes.


@pytest.mark.parametrize("call", ["step -1", "step nan", "moved inf"])
def test_a_figure_that_cannot_be_is_refused(broker, puppet, call):
    assert puppet(broker)(call) == INVALID


MISTAKES = [
    ("agarun --priority urgent true", 1, "choose low, normal or high"),
    ("agarun --time 0 true", 1, "leave the option out"),
    ("agarun --time soon true", 1, "--time"),
    ("agarun --gpus auto --swap true", 1, "--gpus auto"),
    ("agarun --gpus auto --mps true", 1, "--mps"),
    ("agarun --gpus auto --mem 1G true", 1, "--mem"),
    ("gpu_assigner priority", 2, "name a job and a priority"),
    ("gpu_assigner priority high 1", 2, "not a job's number"),
    ("gpu_assigner priority 1 top", 2, "choose low, normal or high"),
    ("gpu_assigner priority 1 high now", 2, "unexpected 'now'"),
    ("gpu_assigner priority 999 high", 66, "there is no job 999"),
    ("gpu_assigner start --user-limit 0", 2, "above 0"),
    ("gpu_assigner start --user-limit 2,", 2, "above 0"),
    ("gpu_assigner start --user-limit no-such-user=1", 2, "there is no user"),
    ("gpu_assigner start --high-priority root,no-such-user", 2, "there is no user"),
    ("gpu_assigner start --move-after 0", 2, "--move-after"),
    ("gpu_assigner start --short-time 9999d", 2, "--short-time"),
]


def test_each_mistake_gets_one_line(broker):
    for command, status, words in MISTAKES:
        result = broker.run(*command.split())
        assert result.returncode == status and words in one_line(result.stderr), command


@pytest.mark.parametrize("flags", [["--short-gpus", "5"], ["--short-gpus", "1", "--gpu-list", "0"]])
def test_a_gpu_for_short_jobs_must_be_the_brokers(new_broker, flags):
    broker = new_broker()
    state = ("--state-dir", broker.folder / "state")
    result = broker.run("gpu_assigner", "start", "--simulate", "2", *state, *flags)
    assert result.returncode == 2 and "--short-gpus" in one_line(result.stderr)
