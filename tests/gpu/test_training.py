"""PyTorch jobs on the machine's GPUs, however many there are."""

import json
import re

import pytest

from harness.product import SAMPLES
from harness.waiting import DEADLINE, read_line

EPOCH = re.compile(r"Epoch (\d+), Loss: (\S+) on (CPU|GPU-[0-9a-f-]{36})")

RELEASES = """
import json, sys, torch
from adaptive_gpu_allocator.pytorch import PyTorchAdaptiveGPUAllocator

model = torch.nn.Sequential(torch.nn.Linear(2048, 2048), torch.nn.Linear(2048, 1))
optimizer = torch.optim.Adam(model.parameters())
allocator = PyTorchAdaptiveGPUAllocator(model, optimizer, device="gpu")
batch = torch.ones(16, 2048, device="cuda")
with allocator.section() as gpu:
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
    report = {
        "label": allocator.get_device_label(),
        "uuid": f"GPU-{torch.cuda.get_device_properties(loss.device).uuid}",
        "loss": loss.item(),
        "reserved": torch.cuda.memory_reserved(gpu),
    }
report.update(loss_after=loss.item(), reserved_after=torch.cuda.memory_reserved(gpu))
print(json.dumps(report), flush=True)
sys.stdin.read()
"""


def epochs_of(job, jobs_running):
    out, err = job.communicate(timeout=DEADLINE * jobs_running)
    assert job.returncode == 0, err
    lines = [EPOCH.fullmatch(line) for line in out.splitlines()]
    assert all(lines), out
    assert [int(line[1]) for line in lines] == list(range(1, 21))
    return [float(line[2]) for line in lines], [line[3] for line in lines]


def test_the_job_too_many_starts_on_the_cpu_and_moves_to_a_gpu(gpu_broker):
    uuids = gpu_broker.uuids()
    jobs = [
        gpu_broker.spawn("agarun", "python", "sample.py", cwd=SAMPLES)
        for _ in range(len(uuids) + 1)
    ]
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


def test_a_release_returns_the_memory_and_the_gpu(gpu_broker):
    job = gpu_broker.spawn("agarun", "--name", "trainer", "python", "-c", RELEASES, stderr=None)
    report = json.loads(read_line(job.stdout))

    assert report["label"] == report["uuid"]
    assert report["reserved"] >= 4 * 2048 * 2048 * 4  # weights, gradients and Adam's two moments
    assert report["reserved_after"] == 0
    assert report["loss_after"] == report["loss"]
    assert gpu_broker.job("trainer")["gpus"] == []
    gpu_broker.hold("--on", report["uuid"])
    assert job.poll() is None
