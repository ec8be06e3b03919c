"""The main job: one training more than there are GPUs."""

import re
import time

import pytest

from harness.waiting import DEADLINE

EPOCH = re.compile(r"Epoch (\d+), Loss: (\S+) on (CPU|GPU-[0-9a-f-]{36})")


def epochs_of(job, jobs_running):
    out, err = job.communicate(timeout=DEADLINE * jobs_running)
    assert job.returncode == 0, err
    lines = [EPOCH.fullmatch(line) for line in out.splitlines()]
    assert all(lines), out
    assert [int(line[1]) for line in lines] == list(range(20))
    return [float(line[2]) for line in lines], [line[3] for line in lines]


def run_scenario(broker, python, sample, seconds_apart=0):
    """All but one keep a GPU each; that one moves from the CPU; and all have the same losses."""
    uuids = broker.uuids()
    jobs = []
    for _ in range(len(uuids) + 1):
        jobs.append(broker.spawn("agarun", python, sample))
        time.sleep(seconds_apart)  # as a person does, and not to wait for anything
    losses, devices = zip(*[epochs_of(job, len(jobs)) for job in jobs], strict=True)

    latecomer, *others = sorted(devices)
    assert others == [[uuid] * 20 for uuid in sorted(uuids)]
    on_cpu = latecomer.count("CPU")
    assert 0 < on_cpu < 20
    assert latecomer == ["CPU"] * on_cpu + [latecomer[-1]] * (20 - on_cpu)
    assert latecomer[-1] in uuids

    assert losses[0][-1] < losses[0][0] / 2
    for other in losses[1:]:
        assert other == pytest.approx(losses[0], abs=1e-6, rel=0)
