"""The calls of PyTorch that start backward(), or hand the program a gradient."""

from typing import Any

import torch
from torch import Tensor

from ..._pytorch import internals
from ..._pytorch.patching import Function
from ..._pytorch.steering import Arguments, Keywords
from ..core import device_tags
from ..job.job import Job
from . import handlers, stand_in


def choose(func: Function) -> handlers.Handler | None:
    if func in (Tensor.backward, torch.autograd.backward):  # looked up now, as the first is patched
        return _backward
    return _HANDLERS.get(func)


def _backward(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    """Runs backward() once. Unlike an op, it cannot be retried on a GPU if it fails."""
    return func(*args, **kwargs)


def _gradients(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    gradients = func(*args, **kwargs)
    if job.stands_in:
        pairs = zip(args[1], gradients, strict=False)
        device_tags.add([gradient for each, gradient in pairs if device_tags.any_in([each])])
    return gradients


def _node(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    """A program that reads grad_fn may put hooks on that node, or on any node before it."""
    node = func(*args, **kwargs)
    job.looks_at_nodes |= node is not None  # zero_grad() asks each gradient, which has none
    return node


def _gradient(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    """An optimizer reads each one several times, so this does less than for an op."""
    gradient = func(*args)
    if (
        gradient is not None
        and job.stands_in
        and not device_tags.has(gradient)
        and device_tags.has(args[0])
    ):
        device_tags.add(gradient)
        stand_in.check_memory(job)
    return gradient


_HANDLERS: dict[Function, handlers.Handler] = {
    torch.autograd.grad: _gradients,
    vars(internals.TensorBase)["grad_fn"].__get__: _node,
    vars(internals.TensorBase)["grad"].__get__: _gradient,
}
