"""Offloads one call to a borrowed GPU, while the job's tensors cannot leave the CPU.

The copies to and from the GPU are part of the autograd graph, so backward() uses the GPU too.
"""

from typing import Any

import torch
from torch import Tensor

from ..._pytorch import internals
from ..._pytorch.patching import Function
from ..._pytorch.steering import Arguments, Keywords
from ..core import device_tags, mirrors
from ..job.job import Job
from .operand_copies import OperandCopies


def call(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    """Call this after Job.demand(). If that moved the job, `func` simply runs."""
    if (gpu := job.borrowed) is None:
        return func(*args, **kwargs)
    copies = OperandCopies()

    def send(operand: Tensor) -> Tensor:
        is_on_host = not (operand.is_cuda or device_tags.has(operand))
        return operand if is_on_host else copies.add(operand, _copy_to(gpu, operand))

    def fetch(result: Tensor) -> Tensor:
        operand = copies.operand_for(result)
        return to_stand_in(result) if operand is None else operand

    with internals.DisableTorchFunction():
        args, kwargs = internals.tree_map_only(Tensor, send, (args, kwargs))
        result = func(*args, **kwargs)
        mirrors.sync(copies.operands)  # finds a kernel's writes, which change no version
        copies.write_back()
        return internals.tree_map_only(Tensor, fetch, result)


def exported(job: Job, tensor: Tensor) -> Tensor:
    """The tensor whose address another library or process should get."""
    if job.borrowed is None or not device_tags.has(tensor):
        return tensor
    with internals.DisableTorchFunction():
        mirror = mirrors.mirror_of(tensor, job.borrowed)
        return internals.make_subclass(type(tensor), mirror, tensor.requires_grad)


def to_stand_in(tensor: Tensor) -> Tensor:
    with internals.DisableTorchFunction():
        if tensor.is_cuda:
            tensor = tensor.cpu()
            device_tags.add(tensor)
        return tensor


def any_is_really_on_gpu(operands: Arguments) -> bool:
    with internals.DisableTorchFunction():
        return any(tensor.is_cuda for tensor in device_tags.tensors_in(operands))


def _copy_to(gpu: torch.device, operand: Tensor) -> Tensor:
    is_in_graph = operand.requires_grad and torch.is_grad_enabled()
    return operand.to(gpu) if operand.is_cuda or is_in_graph else mirrors.mirror_of(operand, gpu)
