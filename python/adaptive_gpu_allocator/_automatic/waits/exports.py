"""A GPU tensor that goes to another process, or to C code, makes the job wait and stay."""

import functools
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing import reductions

from ..._pytorch import internals
from ..._pytorch.patching import Function, Patches
from ..core import device_tags, threads
from ..job.job import Job
from ..ops import offload

_DEVICE_ARGUMENT = 6  # of rebuild_cuda_tensor()


def install(patches: Patches, job: Job) -> None:
    if not job.has_gpus:
        return
    # Without these tables of functions, C code calls __dlpack__(), which the mode sees.
    for name in ("__dlpack_c_exchange_api__", "__c_dlpack_exchange_api__"):
        patches.remove(Tensor, name)
    patches.wrap(reductions, "rebuild_cuda_tensor", _receive, job)
    reducers = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
    for kind in (Tensor, torch.nn.Parameter):
        ForkingPickler.register(kind, functools.partial(_share, job, reducers[kind]))


def any_means_gpu(job: Job, values: object) -> bool:
    """Whether there is a GPU tensor, storage or device among them, at any depth."""
    if job.is_retired or not job.has_gpus:
        return False
    with threads.calling(), internals.DisableTorchFunction():
        return any(map(_means_gpu, internals.tree_leaves(values)))


def _means_gpu(value: object) -> bool:
    if isinstance(value, Tensor):
        return value.is_cuda or device_tags.has(value)
    if isinstance(value, torch.UntypedStorage):
        return value.is_cuda or device_tags.storage_has(value)
    return isinstance(value, torch.device) and value.type == "cuda"


def _share(job: Job, reduce: Function, tensor: Tensor) -> Any:
    """The job must stay, or the other process would use memory that the tensor has left."""
    if any_means_gpu(job, tensor):
        job.demand("it shares a GPU tensor with another process")
    return reduce(offload.exported(job, tensor))


def _receive(job: Job, original: Function, *args: Any) -> Any:
    """A job's processes share its GPU, but each has its own index for it."""
    job.demand("it gets a GPU tensor from another process")
    return original(*args[:_DEVICE_ARGUMENT], job.shown_index, *args[_DEVICE_ARGUMENT + 1 :])
