"""Chooses how each call of PyTorch is handled, and handles those that report a device."""

import functools
import sys
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._pytorch import internals
from ..._pytorch.patching import Function
from ..._pytorch.steering import Arguments, Keywords
from ..core import device_tags, threads
from ..job.job import Job
from . import differences, offload, stand_in, transfers
from .transfers import create, is_on_gpu

Handler = Callable[[Job, Function, Arguments, Keywords], Any]

_FIRST_GPU = torch.device("cuda", 0)

# These functions of PyTorch leave an argument out when they hand a call to a mode.
_LOST_ARGUMENTS: dict[Function, str] = {
    torch.nn.functional.l1_loss: "weight",
    torch.chain_matmul: "out",
    Tensor.dim_order: "ambiguity_check",
}


def choose(func: Function) -> Handler | None:
    """Returns None for an ordinary op, whose result goes where its operands are."""
    if func in _HANDLERS:
        return _HANDLERS[func]
    if func in internals.device_constructors():
        return create
    handler = differences.choose(func)
    if func in _LOST_ARGUMENTS:
        return functools.partial(_with_lost_argument, handler or create)
    return handler


def _with_lost_argument(
    usual: Handler, job: Job, func: Function, args: Arguments, kwargs: Keywords
) -> Any:
    """Reads the lost argument from the frame of the original call, which is still running."""
    name = _LOST_ARGUMENTS[func]
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    given = next((each.f_locals for each in frames if each.f_code is func.__code__), {})
    return usual(job, func, args, {name: given[name], **kwargs} if name in given else kwargs)


def _as_it_is(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    """For a call that gives the same on every device, and gives no tensor on "cuda"."""
    return func(*args, **kwargs)


def _attend(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    """Allows the math back end meanwhile: the program may allow only those that the CPU lacks."""
    if not job.stands_in or internals.is_math_attention_enabled():
        return create(job, func, args, kwargs)
    internals.enable_math_attention(True)
    try:
        return create(job, func, args, kwargs)
    finally:
        internals.enable_math_attention(False)


def _export(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    if is_on_gpu(job, args[0]):
        job.demand("it hands a tensor's address to another library")
    return func(offload.exported(job, args[0]), *args[1:], **kwargs)


# Reporting.


def _device(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    if job.borrowed and is_on_gpu(job, args[0]):
        return torch.device("cuda", job.shown_index)
    if job.stands_in:
        return _FIRST_GPU if device_tags.has(args[0]) else func(*args)
    device = func(*args)
    return _FIRST_GPU if device == job.gpu and not job.has_own_kernels else device


def _index(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    return job.shown_index if is_on_gpu(job, args[0]) else func(*args)


def _on_stand_in(answer: object, job: Job, func: Function, args: Arguments, kw: Keywords) -> Any:
    return answer if job.stands_in and device_tags.has(args[0]) else func(*args, **kw)


def _describe(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    with threads.watched():
        return internals.tensor_to_str(*args, **kwargs)


def _format(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    tensor, style = args
    return func(*args) if style or not tensor.dim() else _describe(job, func, (tensor,), {})


# Results that do not simply follow the operands.


def _with_host_lengths(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    if job.stands_in and job.has_gpus and device_tags.any_in(args[1:2]):
        return stand_in.leave_to_gpu(job, "it has lengths on the GPU", func, args, kwargs)
    data, lengths = func(*args, **kwargs)
    if job.stands_in and device_tags.has(args[0]):
        device_tags.add(data)
    return data, lengths


def _getter(name: str) -> Function:
    getter: Function = getattr(Tensor, name).__get__
    return getter


_HANDLERS: dict[Function, Handler] = {
    **transfers.HANDLERS,
    **dict.fromkeys(map(_getter, ("dtype", "ndim", "requires_grad", "shape")), _as_it_is),
    **dict.fromkeys(map(_getter, ("is_leaf", "is_sparse", "layout")), _as_it_is),
    **dict.fromkeys((Tensor.dim, Tensor.numel, Tensor.size), _as_it_is),
    **dict.fromkeys(internals.SIZE_QUERIES, _as_it_is),
    Tensor.__dlpack__: _export,
    Tensor.__dlpack_device__: _export,
    _getter("__cuda_array_interface__"): _export,
    _getter("device"): _device,
    _getter("is_cuda"): functools.partial(_on_stand_in, True),
    _getter("is_cpu"): functools.partial(_on_stand_in, False),
    Tensor.is_shared: functools.partial(_on_stand_in, True),
    Tensor.get_device: _index,
    torch.get_device: _index,
    Tensor.__repr__: _describe,
    Tensor.__format__: _format,
    **dict.fromkeys(internals.SEQUENCE_PACKING, _with_host_lengths),
    torch.nn.functional.scaled_dot_product_attention: _attend,
    torch.nn.functional.multi_head_attention_forward: _attend,
}
