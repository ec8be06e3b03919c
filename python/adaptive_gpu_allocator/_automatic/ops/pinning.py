"""Pinned memory. Without a GPU nothing can be pinned, so an ordinary copy passes for it."""

from typing import Any

import torch
from torch import Tensor

from ..._pytorch import internals
from ..._pytorch.patching import Function, Patches
from ..core import device_tags, threads
from ..job.job import Job

_ATTRIBUTE = "_aga_pinned"


def install(patches: Patches, job: Job) -> None:
    patches.wrap(Tensor, "pin_memory", _pin_memory, job)
    patches.wrap(Tensor, "is_pinned", _is_pinned, job)


def can_pin(job: Job) -> bool:
    """Also selects the job's GPU, because pinning makes a context on the current device."""
    if job.gpu:
        torch.cuda.set_device(job.gpu)
    return job.gpu is not None


def pass_for_pinned(tensor: Tensor) -> Tensor:
    if (storage := device_tags.storage_of(tensor)) is not None:
        device_tags.attach(storage, _ATTRIBUTE, True)
    return tensor


def _passes_for_pinned(tensor: Tensor) -> bool:
    return hasattr(device_tags.storage_of(tensor), _ATTRIBUTE)


def _is_pinned(job: Job, original: Function, tensor: Tensor, *args: Any, **kwargs: Any) -> bool:
    with threads.calling(), internals.DisableTorchFunction():
        return _passes_for_pinned(tensor) or (can_pin(job) and original(tensor, *args, **kwargs))


def _pin_memory(job: Job, original: Function, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    with threads.calling():
        if _passes_for_pinned(tensor):
            return tensor
        if can_pin(job):
            # The copy must still pass for pinned after the job leaves this GPU.
            return pass_for_pinned(original(tensor, *args, **kwargs))
        if device_tags.has(tensor):
            kind = tensor.type()
            raise RuntimeError(f"cannot pin '{kind}' only dense CPU tensors can be pinned")
        return pass_for_pinned(_copy_with_strides(tensor))


def _copy_with_strides(tensor: Tensor) -> Tensor:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_contiguous():
        return tensor.clone()
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)
