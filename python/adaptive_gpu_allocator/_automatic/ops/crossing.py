"""Copies between the host and the stand-in, which share one memory but must not show it."""

import contextlib
import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from ..._pytorch import internals
from ..._pytorch.steering import Arguments
from ..core import device_tags
from ..job.job import Job


def finish(job: Job, result: Tensor, source: Tensor, memory_format: Any = None) -> Tensor:
    """Finishes a transfer between host and stand-in. Copies, if PyTorch returned an alias."""
    source_is_host = not device_tags.has(source)
    with internals.DisableTorchFunction() if is_lazy(result) else contextlib.nullcontext():
        if result is source or device_tags.share(result, source):
            result = result.to(copy=True, memory_format=memory_format or torch.preserve_format)
        if source_is_host:
            device_tags.add(result)
        else:
            device_tags.note_on_host(result)
        _note_in_graph(job, result, source_is_host)
    return result


def bring_over(job: Job, operands: Arguments, to_gpu: bool) -> Arguments:
    """Transfers those operands of the other side that will get a gradient."""

    def bring(operand: object) -> object:
        needs_gradient = isinstance(operand, Tensor) and operand.requires_grad
        return on_side(job, operand, to_gpu) if needs_gradient else operand  # type: ignore[arg-type]

    return tuple(map(bring, operands)) if torch.is_grad_enabled() else operands


def on_side(job: Job, tensor: Tensor, to_gpu: bool) -> Tensor:
    return tensor if device_tags.has(tensor) == to_gpu else finish(job, tensor, tensor)


def _note_in_graph(job: Job, result: Tensor, source_is_host: bool) -> None:
    if node := result.grad_fn:
        node.metadata[device_tags.SOURCE_IS_HOST] = source_is_host  # type: ignore[index]
        node.register_hook(functools.partial(_send_back, job, source_is_host))


def _send_back(job: Job, to_host: bool, gradients: Arguments, _: object) -> Arguments | None:
    """Copies the gradient back across. Autograd would pass on the same tensor, tag and all."""
    if gradients[0] is None:
        return None
    with internals.DisableTorchFunction():
        copy = gradients[0].clone()
        if job.stands_in:
            (device_tags.note_on_host if to_host else device_tags.add)(copy)
            _note_in_graph(job, copy, not to_host)
    return (copy, *gradients[1:])
