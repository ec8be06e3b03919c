"""Saves and loads tensors as those of cuda:0, wherever they are."""

import functools
import sys
import traceback
from typing import Any

import torch
from torch import UntypedStorage

from ..._pytorch.device import means_gpu
from ..._pytorch.patching import Function, Patches
from ..._pytorch.wrappers import BEFORE_PYTORCHS_OWN_LOADERS
from ..core import device_tags
from ..job.job import Job


def install(patches: Patches, job: Job) -> None:
    # PyTorch sorts its loaders, and cannot break a tie with the explicit API's.
    priority = BEFORE_PYTORCHS_OWN_LOADERS + 1
    torch.serialization.register_package(
        priority, functools.partial(_tag, job), functools.partial(_load, job)
    )
    patches.wrap(UntypedStorage, "cuda", _send, job)


def _tag(job: Job, storage: UntypedStorage) -> str | None:
    """What a job with no GPUs saves must load on a machine with none."""
    is_on_gpu = storage.device == job.gpu or (job.stands_in and device_tags.storage_has(storage))
    return "cuda:0" if is_on_gpu and job.has_gpus else None


def _load(job: Job, storage: UntypedStorage, location: str) -> UntypedStorage | None:
    if job.is_retired or not means_gpu(location):
        return None
    job.need()
    if job.gpu:
        return storage.to(device=job.gpu)  # type: ignore[no-any-return]
    copy: UntypedStorage = storage.clone()  # the original may be a mapping of the file
    device_tags.add_storage(copy)
    return copy


def _send(job: Job, original: Function, storage: UntypedStorage, *args: Any, **kwargs: Any) -> Any:
    """A program may give torch.load() a function that sends each storage to the GPU."""
    callers = (
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    if "torch.serialization" in callers and not job.is_retired:
        return _load(job, storage, "cuda")
    return original(storage, *args, **kwargs)
