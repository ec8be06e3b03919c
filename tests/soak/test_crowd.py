"""Hundreds of trainings, started together by a shell loop, on a host that has room for a few."""

import subprocess
import time
from pathlib import Path

import pytest

from harness.broker import GIB

TRAINING = """
import torch
data = torch.utils.data.TensorDataset(torch.randn(32, 4), torch.randn(32, 1))
model = torch.nn.Linear(4, 1).cuda()
for inputs, targets in torch.utils.data.DataLoader(data, batch_size=16, num_workers=2):
    (model(inputs.cuda()) - targets.cuda()).square().mean().backward()
print("trained", model.weight.grad.device)
"""

BUDGET = 4 * GIB


def memory_of_tree(pid):
    """Proportional, so that a page which workers share counts once."""
    try:
        rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    except (FileNotFoundError, ProcessLookupError):
        return 0
    own = sum(int(line.split()[1]) << 10 for line in rollup.splitlines() if line.startswith("Pss:"))
    return own + sum(map(memory_of_tree, " ".join(lists).split()))


@pytest.mark.full
def test_500_jobs_stay_within_the_memory_budget_and_all_finish(simulate):
    """There are cores to spare, so that only the budget holds them back."""
    broker = simulate("1", "--cpu-cores", 1000, "--cpu-memory", BUDGET)
    holder = broker.hold()
    with (broker.folder / "out").open("a") as out:
        streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": out}
        command = ("agarun", "--quiet", "python", "-c", TRAINING)
        jobs = [broker.spawn(*command, **streams) for _ in range(500)]

    peak = 0
    give_up_at = time.monotonic() + 2 * 3600
    while running := [job for job in jobs if job.poll() is None]:
        assert time.monotonic() < give_up_at
        peak = max(peak, sum(memory_of_tree(job.pid) for job in running))
        time.sleep(1)  # the period of the measurements
    holder.stdin.close()

    assert [job.returncode for job in jobs] == [0] * 500
    assert (broker.folder / "out").read_text().count("trained cuda:0") == 500
    assert GIB / 2 < peak <= BUDGET
