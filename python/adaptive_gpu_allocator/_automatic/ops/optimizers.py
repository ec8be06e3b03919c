"""Lets an optimizer on the stand-in update one tensor at a time, as it would on the CPU.

A GPU's default, each op over all tensors, makes poor use of the CPU's caches.
"""

from typing import Any

from ..._pytorch import internals
from ..._pytorch.patching import Function, Patches
from ..job.job import Job


def install(patches: Patches, job: Job) -> None:
    internals.FOREACH_DEVICES.wrap(patches, _foreach_devices, job)


def _foreach_devices(job: Job, original: Function) -> Any:
    return [] if job.stands_in else original()
