"""Puts the parts in place, and takes them away."""

import os

from .._pytorch.patching import Patches
from . import (
    autograd,
    checkpoints,
    cuda_api,
    draws,
    driverless,
    gpu_only,
    safe_points,
    streams,
    threads,
)
from .job import Job
from .mode import Mode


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
        for part in (cuda_api, streams, checkpoints, autograd, safe_points, gpu_only):
            part.install(patches, job)
        if not job.has_gpus:
            driverless.install(patches)
        job.cores.install(patches)
        threads.install(patches, lambda: Mode(job))
        for forget in (threads.forget_parent, draws.forget_parent, job.forget_parent):
            os.register_at_fork(after_in_child=forget)

    def remove(self) -> None:
        self.job.retire()
        self._patches.undo()
