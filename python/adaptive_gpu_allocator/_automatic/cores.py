"""Keeps PyTorch to the job's share of the cores while it computes on the CPU."""

import torch

from .. import _variables
from .._pytorch.patching import Function, Patches


class Cores:
    def __init__(self) -> None:
        self._set = torch.set_num_threads
        self._usual: int | None = None
        self._is_users_choice = any(map(_variables.is_set, ("OMP_NUM_THREADS", "MKL_NUM_THREADS")))

    def install(self, patches: Patches) -> None:
        patches.wrap(torch, "set_num_threads", self._choose)
        self.limit()

    def limit(self) -> None:
        share = _variables.job_threads()
        if share and self._usual is None and not self._is_users_choice:
            self._usual = torch.get_num_threads()
            self._set(share)

    def restore(self) -> None:
        if self._usual is not None:
            self._set(self._usual)
            self._usual = None

    def _choose(self, original: Function, count: int) -> None:
        original(count)
        self._usual, self._is_users_choice = None, True
