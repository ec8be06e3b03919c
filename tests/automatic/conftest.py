from pathlib import Path

import pytest

from harness.waiting import wait_until
from pytorch.puppets import Gate, Puppet

SERVE = Path(__file__).parents[1] / "pytorch/programs/serve.py"

PRELUDE = """
    import gc, sys, threading, torch
    from torch import nn
    from adaptive_gpu_allocator.pytorch_automatic import get_raw_device

    def where(tensor):
        return get_raw_device(tensor).type

    def step():
        model.zero_grad()
        model(torch.ones(2, 4, device="cuda")).sum().backward()
        return where(model.weight)
"""


class Program(Puppet):
    """Knows nothing of AGA, but for get_raw_device()."""

    def begin(self):
        """Returns where the model is."""
        return self("model = nn.Linear(4, 4).cuda(); step()")

    def visible(self):
        """The GPUs' UUIDs, by their ordinals."""
        return self("os.environ['CUDA_VISIBLE_DEVICES']").split(",")

    def wait_for_offer(self):
        self("from adaptive_gpu_allocator._automatic import activation")
        asked = "activation.installation.job.source.has_offer()"
        wait_until(lambda: self(asked), "a GPU is on offer")

    def wait_until_said(self, words):
        wait_until(lambda: any(words in line for line in self.said()), f"the job says {words}")


@pytest.fixture
def start():
    def start(broker, *flags, name="program", env=None, prelude=PRELUDE, first=None):
        program = Program(broker, ("agarun", "--name", name, *flags), SERVE, name, env)
        for code in filter(None, (first, prelude)):
            program(code)
        return program

    return start


@pytest.fixture
def gate(broker):
    return Gate(broker)
