"""Jobs with no GPU start only as the host has room. The rest wait as launchers."""

import sys

from harness.broker import MIB
from harness.waiting import read_line, wait_until

# Prints its threads, takes some memory, and computes until its input ends.
WORKER = """
import os, select, sys
memory = bytearray(b"x") * (int(sys.argv[1]) << 20)
print(os.environ["AGA_JOB_THREADS"], flush=True)
while not select.select([0], [], [], 0)[0]:
    pass
"""


def worker(broker, name, *flags, mib=0):
    return broker.spawn("agarun", "--name", name, *flags, sys.executable, "-c", WORKER, mib)


def threads_of(job):
    return int(read_line(job.stdout))


def test_jobs_share_the_cores_that_gpu_jobs_do_not_need(simulate):
    broker = simulate("1", "--cpu-cores", 8)
    broker.hold()
    first = worker(broker, "first")
    assert threads_of(first) == 4
    assert threads_of(worker(broker, "second")) == 2
    third = worker(broker, "third")
    assert "cores" in broker.wait_for("third", "waiting")["reason"]
    assert "waiting for room to start, number 1 in line" in read_line(third.stderr)
    first.stdin.close()
    assert threads_of(third) == 4


def test_each_free_gpu_starts_a_job_and_cores_never_block_the_first_without_one(simulate):
    broker = simulate("2", "--cpu-cores", 1)
    for number in range(3):
        assert threads_of(worker(broker, f"job{number}")) == 1
    assert broker.run("agarun", "--max-wait", 0, "true").returncode == 75
    assert broker.run("agarun", "--max-wait", 0, "--hold", "true").returncode == 0


def test_a_job_that_has_a_free_gpu_passes_the_line(simulate):
    broker = simulate("2", "--cpu-cores", 1)
    broker.hold("--on", 0)
    threads_of(worker(broker, "running", "--on", 0))
    worker(broker, "stuck", "--on", 0)
    broker.wait_for("stuck", "waiting")
    threads_of(worker(broker, "lucky", "--on", 1))
    assert broker.job("stuck")["state"] == "waiting"


def test_an_idle_job_takes_no_cores(simulate):
    broker = simulate("1", "--cpu-cores", 1)
    for _ in range(3):
        read_line(broker.spawn("agarun", "--device", "cpu", "sh", "-c", "echo; cat").stdout)


def test_memory_is_budgeted_for_the_whole_process_tree(simulate):
    """Until a job has been seen, 2 GiB are set aside for it."""
    broker = simulate("1", "--cpu-cores", 64, "--cpu-memory", f"{(2048 + 100) * MIB}")
    idle = "import sys; memory = bytearray(b'x') * (200 << 20); print(flush=True); sys.stdin.read()"
    tree = ("sh", "-c", '(exec "$0" -c "$1"); true', sys.executable, idle)
    large = broker.spawn("agarun", "--device", "cpu", *tree)
    read_line(large.stdout)
    late = broker.run("agarun", "--device", "cpu", "--max-wait", "1500ms", "true")
    assert late.returncode == 75 and "memory" in late.stderr
    large.stdin.close()

    read_line(broker.spawn("agarun", "--device", "cpu", "sh", "-c", "echo; cat").stdout)
    broker.output("agarun", "--device", "cpu", "true")


def test_a_crowd_that_idles_while_it_starts_is_not_let_in(simulate):
    broker = simulate("1", "--cpu-cores", 64, "--cpu-memory", f"{(2048 + 100) * MIB}")
    first = worker(broker, "first", "--device", "cpu")
    threads_of(first)
    for _ in range(20):
        broker.spawn("agarun", "--device", "cpu", "cat")

    def waiting():
        return sum(job["state"] == "waiting" for job in broker.status()["jobs"])

    wait_until(lambda: waiting() == 20, "all are in line")
    first.communicate()
    assert broker.run("agarun", "--device", "cpu", "--max-wait", 2, "true").returncode == 75
    assert waiting() == 19


def test_a_killed_launcher_leaves_the_line_and_a_nested_one_does_not_queue(simulate):
    broker = simulate("1", "--cpu-cores", 1)
    broker.output("agarun", "--device", "cpu", "agarun", "--max-wait", 0, "true")
    threads_of(worker(broker, "running", "--device", "cpu"))
    doomed = worker(broker, "doomed", "--device", "cpu")
    broker.wait_for("doomed", "waiting")
    doomed.kill()
    wait_until(lambda: not broker.job("doomed"), "it has left the line")


def test_a_higher_priority_passes_the_line_and_its_first_job_waits_for_no_core(simulate):
    broker = simulate("1", "--cpu-cores", 1)
    broker.hold()
    running = worker(broker, "running")
    threads_of(running)
    worker(broker, "normal")
    broker.wait_for("normal", "waiting")
    urgent = worker(broker, "urgent", "--priority", "high")
    assert threads_of(urgent) == 1

    second = worker(broker, "second", "--priority", "high")
    assert "cores" in broker.wait_for("second", "waiting")["reason"]
    running.stdin.close()
    urgent.stdin.close()
    threads_of(second)
    assert broker.job("normal")["state"] == "waiting"
