"""Keeps PyTorch to the job's share of the cores while it computes on the CPU."""

import torch

from ... import _variables
from ..._pytorch.patching import Function, Patches


class Cores:
    def __init__(self) -> None:
        self._set = torch.set_num_threads
        self._usual = torch.get_num_threads()
        self._wanted: int | None = None
        self._is_users_choice = any(map(_variables.is_set, ("OMP_NUM_THREADS", "MKL_NUM_THREADS")))

    def install(self, patches: Patches) -> None:
        patches.wrap(torch, "set_num_threads", self._choose)
        self.limit()

    def limit(self) -> None:
        if not self._is_users_choice:
            self._wanted = _variables.job_threads()
            self.apply()

    def restore(self) -> None:
        if self._wanted:
            self._wanted = self._usual
            self.apply()

    def forget_parent(self) -> None:
        """OpenMP's threads do not survive a fork, and the child would wait for them for ever."""
        self._wanted = None
        self._set(1)

    def apply(self) -> None:
        """Each thread must call this, because OpenMP keeps the number per thread."""
        if self._wanted and self._wanted != torch.get_num_threads():
            self._set(self._wanted)

    def _choose(self, original: Function, count: int) -> None:
        original(count)
        self._wanted, self._is_users_choice = None, True
