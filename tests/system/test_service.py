"""drain, resume and reset. Every nvidia-smi here is the simulator's, or a script."""

import os
import signal

import pytest

from harness.broker import MIB, one_line
from harness.foreign import notebook
from harness.hardware import gpu, wait_for_gpu
from harness.waiting import DEADLINE, read_line, wait_until


def resets(broker):
    return [device["resets"] for device in broker.devices()]


def test_a_drained_gpu_finishes_its_job_and_takes_no_more(broker):
    holder = broker.hold("--on", 0)
    drain = broker.spawn("gpu_assigner", "drain", 0, "--reason", "new fan", "--wait")
    assert "is draining" in read_line(drain.stdout)
    assert (gpu(broker, 0)["state"], gpu(broker, 0)["reason"]) == ("draining", "new fan")
    waiter = broker.spawn("agarun", "--hold", "--on", 0, "--name", "waiter", "true")
    broker.wait_for("waiter", "waiting")
    assert drain.poll() is None

    holder.communicate(timeout=DEADLINE)
    assert drain.wait(DEADLINE) == 0 and drain.stdout.read() == "GPU 0 is drained\n"
    assert broker.output("agarun", "--hold", "printenv", "AGA_GPU_UUIDS") == broker.uuids()[1]
    assert broker.job("waiter")["state"] == "waiting"
    assert "out of service" in broker.job("waiter")["reason"]

    broker.output("gpu_assigner", "resume", 0)
    assert waiter.wait(DEADLINE) == 0
    assert gpu(broker, 0)["reason"] is None


@pytest.mark.parametrize("state", ["drained", "failed", "foreign"])
def test_a_job_on_the_cpu_is_offered_another_gpu_when_the_first_closes(
    broker, puppet, program, state
):
    mover = puppet(broker).does("enqueue")
    first, second = broker.uuids()
    assert broker.job("puppet")["offered"] == [first]
    if state == "drained":
        broker.output("gpu_assigner", "drain", 0)
    elif state == "failed":
        broker.sim("set", "xid", 0, 48)
    else:
        notebook(broker, program("notebook"))
    wait_until(lambda: broker.job("puppet")["offered"] == [second], "the offer has changed")
    assert mover.does("try").uuid() == second and gpu(broker, 0)["state"] == state


def test_a_drain_outlasts_the_broker(broker):
    reason = 'a "fan",\n<b>\x1b[31m'
    broker.output("gpu_assigner", "drain", 0, broker.uuids()[1], "--reason", reason)
    broker.output("gpu_assigner", "resume", 0)
    broker.kill()
    broker.start("--simulate", "2x8G")
    assert wait_for_gpu(broker, 1, "drained")["reason"] == reason
    wait_for_gpu(broker, 0, "free")
    assert "\x1b" not in broker.output("gpu_assigner", "status")


def test_a_garbled_record_stops_the_start(new_broker):
    broker = new_broker()
    (broker.folder / "state").mkdir()
    (broker.folder / "state/service.json").write_text("{")
    state = ("--state-dir", broker.folder / "state")
    result = broker.run("gpu_assigner", "start", "--simulate", 1, *state)
    assert result.returncode == 73 and "service.json" in one_line(result.stderr)


def test_mistakes_change_nothing(broker):
    for words, complaint in [
        (["drain"], "name a GPU"),
        (["drain", 0, 7], "no GPU here is '7'"),
        (["drain", 0, "--reason", "x" * 2000], "shorten it"),
        (["resume", "H100"], "no GPU here is 'H100'"),
        (["reset", 0, 1], "one at a time"),
    ]:
        result = broker.run("gpu_assigner", *words)
        assert result.returncode == 2 and complaint in one_line(result.stderr)
    assert [each["state"] for each in broker.status()["gpus"]] == ["free", "free"]


def test_a_reset_waits_for_jobs_and_mends_a_failed_gpu(broker, program, tmp_path):
    decoy = tmp_path / "nvidia-smi"
    decoy.write_text("#!/bin/sh\nexit 99\n")
    decoy.chmod(0o755)
    work = (program("worker"), "race", "kernel", 999, 1, 0)
    neighbour = broker.spawn("agarun", "--on", 1, "--gpus", "0.5", *work)
    wait_until(lambda: broker.devices()[1]["processes"], "the neighbour is on its GPU")
    holder = broker.hold("--on", 0)
    broker.sim("set", "xid", 0, 119)
    wait_for_gpu(broker, 0, "failed")

    path = {"PATH": f"{tmp_path}:{broker.env['PATH']}"}
    reset = broker.spawn("gpu_assigner", "reset", 0, env=path)
    assert "is draining" in read_line(reset.stdout)
    assert resets(broker) == [0, 0]
    holder.communicate(timeout=DEADLINE)
    assert reset.wait(DEADLINE) == 0, reset.stderr.read()
    assert resets(broker) == [1, 0] and gpu(broker, 0)["state"] == "free"
    neighbour.communicate(timeout=DEADLINE)
    assert neighbour.returncode == 0


def test_the_broker_itself_would_be_in_the_way_of_a_reset(broker):
    tool = broker.prefix / "lib/aga/sim/bin/nvidia-smi"
    result = broker.run(tool, "--gpu-reset", "-i", broker.uuids()[0], env=broker.exports())
    assert result.returncode == 255 and "in use" in result.stdout


@pytest.mark.parametrize(
    ("fate", "state", "words"),
    [("fails", "drained", "did not come out"), ("loses", "failed", "lost")],
)
def test_a_failed_reset_leaves_the_gpu_out_and_says_why(broker, fate, state, words):
    broker.sim("set", "reset", 0, fate)
    result = broker.run("gpu_assigner", "reset", 0)
    assert result.returncode == 1 and words in one_line(result.stderr)
    reason = wait_for_gpu(broker, 0, state)["reason"]
    assert "the reset failed" in reason and words in reason
    assert broker.output("agarun", "--hold", "printenv", "AGA_GPU_UUIDS") == broker.uuids()[1]


def test_a_failed_reset_names_the_process_in_its_way(broker):
    display = broker.spawn(broker.prefix / "lib/aga/sim/aga-sim", "draw", broker.machine, 0, MIB)
    wait_until(lambda: gpu(broker, 0)["foreign"], "the display server is seen")
    result = broker.run("gpu_assigner", "reset", 0)
    assert result.returncode == 1 and f"process {display.pid}" in one_line(result.stderr)
    assert display.poll() is None and resets(broker) == [0, 0]


def test_the_broker_takes_nvml_back_from_a_command_that_dies(broker):
    broker.sim("set", "reset", 0, "hangs")
    reset = broker.spawn("gpu_assigner", "reset", 0)
    wait_for_gpu(broker, 0, "resetting")
    os.killpg(reset.pid, signal.SIGKILL)
    assert "not finished" in wait_for_gpu(broker, 0, "drained")["reason"]
    broker.sim("set", "lost", 1, "on")
    wait_for_gpu(broker, 1, "failed")


def test_a_resume_calls_off_a_reset_that_waits(broker):
    broker.hold("--on", 0)
    reset = broker.spawn("gpu_assigner", "reset", 0)
    assert "is draining" in read_line(reset.stdout)
    broker.output("gpu_assigner", "resume", 0)
    assert reset.wait(DEADLINE) == 1 and "resumed meanwhile" in reset.stderr.read()
    assert resets(broker) == [0, 0] and gpu(broker, 0)["state"] == "granted"
