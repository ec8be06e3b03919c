"""The calls of PyTorch that start backward(), or hand the program a gradient."""

import functools
from typing import Any

import torch
from torch import Tensor

from .._pytorch.patching import Function
from .._pytorch.steering import Arguments, Keywords
from . import handlers, marks
from .job import Job


def choose(func: Function) -> handlers.Handler | None:
    if func in (Tensor.backward, torch.autograd.backward):  # the first is wrapped by now
        return _backward
    return {torch.autograd.grad: _gradients, Tensor.register_hook: _register_hook}.get(func)


def _backward(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    """Unlike an op, it cannot be tried again if it fails."""
    return func(*args, **kwargs)


def _gradients(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    gradients = func(*args, **kwargs)
    if job.stands_in:
        pairs = zip(args[1], gradients, strict=False)
        marks.add([gradient for each, gradient in pairs if marks.any_in([each])])
    return gradients


def _register_hook(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    if len(args) < 2 or not handlers.is_on_gpu(job, args[0]):
        return func(*args, **kwargs)
    tensor, hook = args

    @functools.wraps(hook)
    def marking_hook(gradient: Tensor) -> Any:
        marks.add(gradient)
        return hook(gradient)

    return func(tensor, marking_hook)
