"""Saves and loads tensors as those of cuda:0, wherever they are."""

import functools

import torch
from torch import UntypedStorage

from .._pytorch.device import means_gpu
from .._pytorch.patching import Patches
from .._pytorch.wrappers import BEFORE_PYTORCHS_OWN_LOADERS
from . import marks
from .job import Job


def install(patches: Patches, job: Job) -> None:
    # PyTorch sorts its loaders, and cannot break a tie with the explicit API's.
    priority = BEFORE_PYTORCHS_OWN_LOADERS + 1
    torch.serialization.register_package(
        priority, functools.partial(_tag, job), functools.partial(_load, job)
    )


def _tag(job: Job, storage: UntypedStorage) -> str | None:
    """What a job with no GPUs saves must load on a machine with none."""
    is_on_gpu = storage.device == job.gpu or (job.stands_in and marks.storage_has(storage))
    return "cuda:0" if is_on_gpu and job.has_gpus else None


def _load(job: Job, storage: UntypedStorage, location: str) -> UntypedStorage | None:
    if job.is_retired or not means_gpu(location):
        return None
    job.need()
    if job.gpu:
        return storage.cuda(job.gpu.index)  # type: ignore[return-value]
    marks.add_storage(storage)
    return storage
