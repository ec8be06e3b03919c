"""Tells the scheduler how fast the job runs, what a move costs it, and its peak memory."""

import time

import torch

from .._grant import Grant
from .._libaga import Handle

_MEMORY_SECONDS = 2.0  # between looks at the allocator's statistics, which take 0.1 ms


class Meter:
    """Reports nothing if there is no grant."""

    def __init__(self, grant: Grant | None = None) -> None:
        self._grant = grant
        self._looks_at = 0.0

    @property
    def handle(self) -> Handle | None:
        return self._grant.handle if self._grant else None

    def step(self, seconds: float, gpu: torch.device | None) -> None:
        if self.handle:
            self.handle.report_step(seconds)
            if gpu and time.monotonic() >= self._looks_at:
                self.peak(gpu)

    def moved(self, seconds: float) -> None:
        if self.handle:
            self.handle.report_move(seconds)

    def peak(self, gpu: torch.device) -> None:
        if self.handle:
            self._looks_at = time.monotonic() + _MEMORY_SECONDS
            self.handle.report_memory(torch.cuda.max_memory_reserved(gpu))
