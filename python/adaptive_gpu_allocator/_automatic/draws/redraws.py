"""Runs one call on a stand-in, for a job that is on a GPU: the CPU has drawn its numbers before."""

import copy
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._pytorch import internals
from ..core import marks
from ..job.job import Job
from .draw_calls import Call

_OVERLAPS = 1  # at::MemOverlap::Yes


def on_cpu(job: Job, call: Call, draw: Callable[[Job, Call], Any]) -> Any:
    """Copies the operands to a stand-in, and the results and writes back."""
    stand_in = copy.copy(job)
    stand_in.gpu, stand_in.stands_in, stand_in.has_gpus = None, True, False
    stand_in.memory_limit = sys.maxsize
    sent: list[_Copy] = []

    def send(tensor: Tensor) -> Tensor:
        if not tensor.is_cuda:
            return tensor
        sent.append(_Copy(tensor))
        return sent[-1].on_cpu

    def fetch(tensor: Tensor) -> Tensor:
        known = (each.on_gpu for each in sent if each.on_cpu is tensor)
        if (operand := next(known, None)) is not None:
            return operand
        if tensor.is_leaf:  # as a factory makes, which may require a gradient
            return tensor.detach().to(job.gpu).requires_grad_(tensor.requires_grad)
        return tensor.to(job.gpu)

    args, kwargs = internals.tree_map_only(Tensor, send, (call.args, call.kwargs))
    result = draw(stand_in, Call(call.usual, call.func, args, kwargs))
    for each in sent:
        each.write_back(result)
    return internals.tree_map_only(Tensor, fetch, result)


class _Copy:
    """An operand on the CPU, with its strides, since the numbers that it gets depend on them."""

    def __init__(self, tensor: Tensor) -> None:
        self.on_gpu = tensor
        if internals.internal_overlap(tensor) == _OVERLAPS:
            self.on_cpu = tensor.cpu()
        else:
            layout = tensor.shape, tensor.stride()
            self.on_cpu = torch.empty_strided(*layout, dtype=tensor.dtype, device="cpu").copy_(
                tensor
            )
        marks.add(self.on_cpu)
        self._node = self.on_cpu.grad_fn
        self._version = 0 if self.on_cpu.is_inference() else internals.version_of(self.on_cpu)

    def write_back(self, result: object) -> None:
        if self.on_cpu.is_inference():
            is_written = any(each is self.on_cpu for each in internals.tree_leaves(result))
        else:
            is_written = internals.version_of(self.on_cpu) != self._version
        if is_written:
            with torch.set_grad_enabled(self.on_cpu.grad_fn is not self._node):
                if self.on_gpu.shape != self.on_cpu.shape:
                    self.on_gpu.resize_(self.on_cpu.shape)
                self.on_gpu.copy_(self.on_cpu)
