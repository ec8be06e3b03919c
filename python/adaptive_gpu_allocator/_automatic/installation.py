"""Installs all the patches of migration, and removes them."""

import os

from .._pytorch.patching import Patches
from .core import mirrors, threads
from .cuda import captures, cuda_api, streams
from .draws import draws, generators
from .job import safe_points
from .job.job import Job
from .job.mover import Mover
from .mode import Mode
from .ops import addresses, appearances, autocast, autograd, checkpoints, optimizers, pinning
from .waits import claims, compiling, determinism, distributed, exports, loading, tracing

_PARTS = (
    cuda_api,
    streams,
    addresses,
    appearances,
    autocast,
    pinning,
    optimizers,
    checkpoints,
    autograd,
    safe_points,
    captures,
    compiling,
    distributed,
    determinism,
    draws,
    generators,
    tracing,
    exports,
    claims,
    loading,
)


class Installation:
    def __init__(self) -> None:
        self.job = Job()
        self._patches = Patches()
        try:
            self._install(self._patches, self.job)
        except BaseException:
            self.remove()
            raise

    def _install(self, patches: Patches, job: Job) -> None:
        for part in _PARTS:
            part.install(patches, job)
        job.cores.install(patches)
        threads.install(patches, lambda: Mode(job))
        mover = Mover(job, lambda: Mode(job))
        if job.has_gpus:
            job.on_start = mover.start
        forgetters = (threads.forget_parent, draws.forget_parent, mirrors.forget)
        for forget in (*forgetters, job.forget_parent, mover.forget_parent):
            os.register_at_fork(after_in_child=forget)

    def note_foreign_library(self, name: str) -> None:
        loading.note_foreign_library(self.job, name)

    def remove(self) -> None:
        claims.stop()
        self.job.retire()
        self._patches.undo()
