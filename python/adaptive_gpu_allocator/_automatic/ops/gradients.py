"""The calls of PyTorch that start backward(), or hand the program a gradient."""

from typing import Any

import torch
from torch import Tensor

from ..._pytorch import internals
from ..._pytorch.patching import Function
from ..._pytorch.steering import Arguments, Keywords
from ..core import marks
from ..job.job import Job
from . import handlers, stand_in


def choose(func: Function) -> handlers.Handler | None:
    if func in (Tensor.backward, torch.autograd.backward):  # the first is wrapped by now
        return _backward
    return _HANDLERS.get(func)


def _backward(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    """Unlike an op, it cannot be tried again if it fails."""
    return func(*args, **kwargs)


def _gradients(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    gradients = func(*args, **kwargs)
    if job.stands_in:
        pairs = zip(args[1], gradients, strict=False)
        marks.add([gradient for each, gradient in pairs if marks.any_in([each])])
    return gradients


def _node(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    """The program may put hooks on it, or on any node before it."""
    node = func(*args, **kwargs)
    job.looks_at_nodes |= node is not None  # zero_grad() asks each gradient, which has none
    return node


def _gradient(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    """An optimizer reads each one several times, so this does less than for an op."""
    gradient = func(*args)
    if gradient is not None and job.stands_in and not marks.has(gradient) and marks.has(args[0]):
        marks.add(gradient)
        stand_in.check_memory(job)
    return gradient


_HANDLERS: dict[Function, handlers.Handler] = {
    torch.autograd.grad: _gradients,
    vars(internals.TensorBase)["grad_fn"].__get__: _node,
    vars(internals.TensorBase)["grad"].__get__: _gradient,
}
