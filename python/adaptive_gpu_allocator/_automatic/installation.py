"""Puts the parts in place, and takes them away."""

import os

from .._pytorch.patching import Patches
from . import (
    addresses,
    appearances,
    autocast,
    autograd,
    checkpoints,
    claims,
    compiling,
    cuda_api,
    determinism,
    distributed,
    draws,
    driverless,
    exports,
    gpu_only,
    loading,
    loans,
    pinning,
    safe_points,
    streams,
    threads,
    tracing,
)
from .job import Job
from .mode import Mode
from .mover import Mover

_PARTS = (
    cuda_api,
    streams,
    addresses,
    appearances,
    autocast,
    pinning,
    checkpoints,
    autograd,
    safe_points,
    gpu_only,
    compiling,
    distributed,
    determinism,
    draws,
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
        if not job.has_gpus:
            driverless.install(patches)
        job.cores.install(patches)
        threads.install(patches, lambda: Mode(job))
        mover = Mover(job, lambda: Mode(job))
        if job.has_gpus:
            job.on_start = mover.start
        forgetters = (threads.forget_parent, draws.forget_parent, loans.forget)
        for forget in (*forgetters, job.forget_parent, mover.forget_parent):
            os.register_at_fork(after_in_child=forget)

    def note_foreign_library(self, name: str) -> None:
        loading.note_foreign_library(self.job, name)

    def remove(self) -> None:
        claims.stop()
        self.job.retire()
        self._patches.undo()
