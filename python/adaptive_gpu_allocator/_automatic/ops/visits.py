"""Runs one call on a borrowed GPU, where the job's tensors cannot leave the CPU.

Operands go over and results come back as part of the graph, so backward() takes the same way.
"""

from typing import Any

import torch
from torch import Tensor

from ..._pytorch import internals
from ..._pytorch.patching import Function
from ..._pytorch.steering import Arguments, Keywords
from ..core import loans, marks
from ..job.job import Job


def call(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    """For after Job.demand(), which may have moved the job instead."""
    if job.borrowed is None:
        return func(*args, **kwargs)
    with internals.DisableTorchFunction():
        visit = _Visit(job.borrowed)
        args, kwargs = internals.tree_map_only(Tensor, visit.send, (args, kwargs))
        result = func(*args, **kwargs)
        visit.write_back()
        return internals.tree_map_only(Tensor, visit.fetch, result)


def exported(job: Job, tensor: Tensor) -> Tensor:
    """The tensor whose address another library or process should get."""
    if job.borrowed is None or not marks.has(tensor):
        return tensor
    with internals.DisableTorchFunction():
        twin = loans.lend(tensor, job.borrowed)
        return internals.make_subclass(type(tensor), twin, tensor.requires_grad)


def brought_home(tensor: Tensor) -> Tensor:
    with internals.DisableTorchFunction():
        if tensor.is_cuda:
            tensor = tensor.cpu()
            marks.add(tensor)
        return tensor


def any_is_really_on_gpu(operands: Arguments) -> bool:
    with internals.DisableTorchFunction():
        return any(tensor.is_cuda for tensor in marks.tensors_in(operands))


class _Visit:
    def __init__(self, gpu: torch.device) -> None:
        self._gpu = gpu
        self._sent: list[tuple[Tensor, Tensor, int]] = []  # an operand, its copy, and its version
        self._nodes: set[object] = set()  # of the copies as they were sent

    def send(self, operand: Tensor) -> Tensor:
        if not (operand.is_cuda or marks.has(operand)):
            return operand
        is_in_graph = operand.requires_grad and torch.is_grad_enabled()
        if operand.is_cuda or is_in_graph:
            copy = operand.to(self._gpu)
        else:
            copy = loans.lend(operand, self._gpu)
        self._sent.append((operand, copy, _version_of(copy)))
        self._nodes.add(copy.grad_fn)
        return copy

    def write_back(self) -> None:
        """An op in place is copied for autograd's sake. Other writes are found by comparison."""
        loans.reconcile(operand for operand, _, _ in self._sent)
        for operand, copy, version in self._sent:
            if copy is not operand and _version_of(copy) != version:
                with torch.set_grad_enabled(copy.grad_fn not in self._nodes):
                    if operand.shape != copy.shape:
                        operand.resize_(copy.shape)
                    operand.copy_(copy)

    def fetch(self, result: Tensor) -> Tensor:
        for operand, copy, _ in self._sent:
            if copy is result:
                return operand
        return brought_home(result)


def _version_of(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else internals.version_of(tensor)
