"""GPUs that fail, and GPUs that NVML shows only in part."""

import json
import re

from harness.broker import GIB, one_line
from harness.hardware import gpu, start_after, wait_for_gpu, wait_for_log
from harness.product import CHECKOUT
from harness.waiting import DEADLINE, read_line, wait_until

GRANTED = ("printenv", "AGA_GPU_UUIDS")


def test_a_lost_gpu_goes_out_of_service_and_its_job_can_leave(broker, program):
    lost, other = broker.uuids()
    job = broker.spawn(
        "agarun", "--hold", "--on", 0, program("worker"), "race", "kernel", 999, 1, 0
    )
    wait_until(lambda: broker.devices()[0]["processes"], "the job is on its GPU")
    waiter = broker.spawn("agarun", "--hold", "--gpus", 2, "--name", "waiter", "true")
    broker.wait_for("waiter", "waiting")

    broker.sim("set", "lost", 0, "on")
    assert "bus" in wait_for_gpu(broker, 0, "failed")["reason"]
    wait_for_log(broker, f"GPU 0 ({lost}) has failed")
    assert job.wait(DEADLINE) != 0
    assert waiter.wait(DEADLINE) != 0
    assert "without GPU 0, which has failed" in waiter.stderr.read()
    broker.wait_until_empty()

    assert gpu(broker, 1)["state"] == "free"
    # CUDA no longer counts the lost GPU, so an index would name the wrong one, or none.
    for flags in (["--hold"], []):
        assert broker.output("agarun", *flags, "printenv", "CUDA_VISIBLE_DEVICES") == other
    refused = broker.run("agarun", "--on", 0, "true")
    assert refused.returncode == 1 and "GPU 0, which has failed" in one_line(refused.stderr)


def test_a_lost_gpu_is_resumed_only_once_it_is_back(broker):
    broker.sim("set", "lost", 0, "on")
    wait_for_gpu(broker, 0, "failed")
    refused = broker.run("gpu_assigner", "resume", 0)
    assert refused.returncode == 1 and "stays out of service" in one_line(refused.stderr)
    assert broker.output("agarun", "--hold", *GRANTED) == broker.uuids()[1]

    broker.sim("set", "lost", 0, "off")
    assert broker.output("gpu_assigner", "resume", 0) == "GPU 0 is in service"
    assert broker.output("agarun", "--hold", "--on", 0, *GRANTED) == broker.uuids()[0]


def test_only_a_fatal_xid_closes_a_gpu_and_until_the_next_boot(broker):
    holder = broker.hold("--on", 1)
    broker.sim("set", "xid", 0, 31)
    broker.sim("set", "xid", 1, 48)
    assert "Xid 48" in wait_for_gpu(broker, 1, "failed")["reason"]
    wait_for_log(broker, "Xid 31 on GPU 0")
    assert gpu(broker, 0)["state"] == "free"
    assert broker.job("holder")["state"] == "gpu"
    holder.communicate(timeout=DEADLINE)
    broker.wait_until_empty()

    broker.output("gpu_assigner", "drain", 0)
    broker.kill()
    broker.start("--simulate", "2x8G")
    assert gpu(broker, 1)["state"] == "failed"

    broker.kill()
    file = broker.folder / "state/service.json"
    entries = json.loads(file.read_text())
    file.write_text(json.dumps({uuid: {**e, "boot": "earlier"} for uuid, e in entries.items()}))
    broker.start("--simulate", "2x8G")
    wait_for_gpu(broker, 1, "free")
    wait_for_gpu(broker, 0, "drained")


def test_the_xids_that_close_a_gpu_are_those_of_the_guide(simulate):
    guide = (CHECKOUT / "docs/admin/hardware.md").read_text()
    rows = re.findall(r"^\| ([\d, ]+) \|", guide.split("## Failures")[1].split("\n## ")[0], re.M)
    fatal = [int(xid) for row in rows for xid in row.split(",")]
    xids = [13, 31, 43, 45, 63, 94, 109, *fatal]
    assert {48, 79, 158} < set(fatal)
    broker = simulate(f"{len(xids)}x1G")
    for index, xid in enumerate(xids):
        broker.sim("set", "xid", index, xid)
    wait_for_gpu(broker, len(xids) - 1, "failed")
    states = [each["state"] for each in broker.status()["gpus"]]
    assert states == ["failed" if xid in fatal else "free" for xid in xids]


def test_with_every_gpu_failed_jobs_that_can_run_on_the_cpu(simulate):
    broker = simulate("1x8G")
    broker.sim("set", "xid", 0, 95)
    wait_for_gpu(broker, 0, "failed")
    result = broker.run("agarun", "true")
    assert result.returncode == 0 and "every GPU of the broker has failed" in result.stderr
    assert broker.run("agarun", "--hold", "true").returncode == 1


def test_a_hidden_gpu_is_left_out(new_broker):
    broker = start_after(new_broker(), (2, GIB), "set hidden 0 on")
    status = broker.status()
    assert [each["index"] for each in status["gpus"]] == [1]
    assert "GPU 0 is left out: this user may not open it" in status["notes"][0]
    # For CUDA the GPU that is left is number 0.
    mask = {"CUDA_VISIBLE_DEVICES": "0"}
    shown = broker.output("agarun", "--hold", "printenv", "CUDA_VISIBLE_DEVICES", env=mask)
    assert shown == status["gpus"][0]["uuid"]


def test_a_gpu_without_memory_figures_is_granted_whole(new_broker, program):
    broker = start_after(new_broker(), (1, GIB), "set unmetered 0 on")
    assert gpu(broker, 0)["memory_total"] == 0
    work = (program("worker"), "race", "kernel", 999, 1, 0)
    first = broker.spawn("agarun", "--gpus", "0.25", "--name", "first", *work)
    broker.wait_for("first", "gpu")
    second = broker.spawn("agarun", "--mem", "100M", program("worker"), "cycles", 8, 1, 1, 0)
    assert "waiting for" in read_line(second.stderr)
    first.communicate(timeout=DEADLINE)
    assert (first.returncode, second.wait(DEADLINE)) == (0, 0)
    assert broker.devices()[0]["most_processes"] == 1
