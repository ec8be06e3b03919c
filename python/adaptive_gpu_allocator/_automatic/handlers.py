"""The calls of PyTorch that name a device, or report one."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.utils import _device as default_device

from .._pytorch.device import means_gpu
from .._pytorch.patching import Function
from .._pytorch.steering import Arguments, Keywords
from . import marks, stand_in, threads, visits
from .job import Job

Handler = Callable[[Job, Function, Arguments, Keywords], Any]

_CPU = torch.device("cpu")
_FIRST_GPU = torch.device("cuda", 0)
_CONVERTERS = (torch.as_tensor, torch.asarray, torch.tensor)


def choose(func: Function) -> Handler | None:
    """None is for an op that needs no more than its operands' device."""
    if func in _HANDLERS:
        return _HANDLERS[func]
    return create if func in default_device._device_constructors() else None


def _steer(job: Job, device: Any) -> torch.device:
    """Takes a device that means the GPU."""
    job.need()
    index = device if isinstance(device, int) else torch.device(device).index
    if index and not (job.granted and index == job.granted.index):
        job.names_other_gpus = True
    return job.gpu or _CPU


def _ordinary(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    return stand_in.compute(job, func, args, kwargs) if job.stands_in else func(*args, **kwargs)


def is_on_gpu(job: Job, tensor: Tensor) -> bool:
    return tensor.is_cuda or (job.stands_in and marks.has(tensor))


# Making tensors.


def named_device(func: Function, kwargs: Keywords) -> Any:
    device = kwargs.get("device")
    # The mode behind torch.set_default_device() runs after ours.
    if device is None and func in default_device._device_constructors():
        return default_device.CURRENT_DEVICE
    return device


def create(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    device = named_device(func, kwargs)
    source = args[0] if args and func in _CONVERTERS else None
    if kwargs.get("pin_memory"):
        kwargs = {**kwargs, "pin_memory": can_pin(job)}
    if device is None:
        inherits = isinstance(source, Tensor) or func not in default_device._device_constructors()
        return _ordinary(job, func, args, kwargs) if inherits else func(*args, **kwargs)
    if means_gpu(device):
        kwargs = {**kwargs, "device": _steer(job, device)}
    result = func(*args, **kwargs)
    if not (job.stands_in and isinstance(result, Tensor)):
        return result
    # A conversion may share memory with an array.
    if source is not None and not isinstance(source, Tensor) and means_gpu(device):
        result = result.detach().clone().requires_grad_(result.requires_grad)
    return _settle(job, result, source, means_gpu(device))


def can_pin(job: Job) -> bool:
    """Pinning makes a context on the thread's current device."""
    if job.gpu:
        torch.cuda.set_device(job.gpu)
    return job.gpu is not None


def _attend(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    """A program may allow only back ends that the CPU lacks."""
    if not job.stands_in or torch._C._get_math_sdp_enabled():
        return create(job, func, args, kwargs)
    torch._C._set_sdp_use_math(True)
    try:
        return create(job, func, args, kwargs)
    finally:
        torch._C._set_sdp_use_math(False)


# Transfers.


def _settle(job: Job, result: Tensor, source: object, to_gpu: bool) -> Tensor:
    """A transfer between the host and the stand-in copies, as a real one does."""
    is_alias = isinstance(source, Tensor) and (result is source or marks.share(result, source))
    if is_alias and marks.has(result) != to_gpu:
        with torch._C.DisableTorchFunction() if is_lazy(result) else contextlib.nullcontext():
            result = result.clone()
    if to_gpu:
        stand_in.admit(job, result)
    return result


def _to(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    tensor, *rest = args
    target = rest[0] if rest else kwargs.get("device", kwargs.get("other", kwargs.get("tensor")))
    if isinstance(target, (str, int, torch.device)):
        to_gpu = means_gpu(target)
        if to_gpu and rest:
            rest[0] = _steer(job, target)
        elif to_gpu:
            kwargs = {**kwargs, "device": _steer(job, target)}
    else:
        to_gpu = is_on_gpu(job, target if isinstance(target, Tensor) else tensor)
    result = func(tensor, *rest, **kwargs)
    return _settle(job, result, tensor, to_gpu) if job.stands_in else result


def _cuda(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    options = dict(zip(("device", "non_blocking"), args[1:], strict=False), **kwargs)
    device = options.pop("device", None)
    if device is not None and not means_gpu(device):
        return func(*args, **kwargs)  # which raises
    return _to(job, Tensor.to, (args[0], device or "cuda"), options)


def _cpu(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    result = func(*args, **kwargs)
    return _settle(job, result, args[0], False) if job.stands_in else result


def _type(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    """Tensor.type() takes and gives names such as "torch.cuda.FloatTensor"."""
    tensor, kind = args[0], args[1] if len(args) > 1 else kwargs.get("dtype")
    if kind is None:
        name = func(tensor)
        return (
            name.replace("torch.", "torch.cuda.") if job.stands_in and marks.has(tensor) else name
        )
    if isinstance(kind, torch.dtype):
        return _to(job, Tensor.to, (tensor, kind), {})
    name = kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"
    if name.startswith("torch.cuda.") and "sparse" not in name:
        dtype = getattr(torch, name.removeprefix("torch.cuda.")).dtype
        return _to(job, Tensor.to, (tensor, "cuda", dtype), {})
    return _cpu(job, func, args, kwargs)


def _numpy(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    """An array would share memory with the tensor only until the next move."""
    if not (job.stands_in and marks.has(args[0])):
        return func(*args, **kwargs)
    if not kwargs.get("force"):
        raise TypeError(
            "can't convert cuda:0 device type tensor to numpy. "
            "Use Tensor.cpu() to copy the tensor to host memory first."
        )
    return func(*args, **kwargs).copy()


def _export(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    if is_on_gpu(job, args[0]):
        job.demand("it hands a tensor's address to another library")
    return _address(job, func, args, kwargs)


def _address(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    if job.borrowed and job.has_own_kernels:
        return func(visits.exported(job, args[0]), *args[1:], **kwargs)
    return func(*args, **kwargs)


# Reporting.


def _device(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    if job.borrowed and is_on_gpu(job, args[0]):
        return torch.device("cuda", job.shown_index)
    if job.stands_in:
        return _FIRST_GPU if marks.has(args[0]) else func(*args)
    device = func(*args)
    return _FIRST_GPU if device == job.gpu and not job.has_own_kernels else device


def _index(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    return job.shown_index if is_on_gpu(job, args[0]) else func(*args)


def _on_stand_in(answer: object, job: Job, func: Function, args: Arguments, kw: Keywords) -> Any:
    return answer if job.stands_in and marks.has(args[0]) else func(*args, **kw)


def _describe(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    with threads.watched():
        return torch._tensor_str._str(*args, **kwargs)


def _format(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    tensor, style = args
    return func(*args) if style or not tensor.dim() else _describe(job, func, (tensor,), {})


# Results that do not simply follow the operands.


def _with_host_lengths(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    data, lengths = func(*args, **kwargs)
    if job.stands_in and marks.has(args[0]):
        marks.add(data)
    return data, lengths


def _getter(name: str) -> Function:
    getter: Function = getattr(Tensor, name).__get__
    return getter


_HANDLERS: dict[Function, Handler] = {
    Tensor.to: _to,
    Tensor.type_as: _to,
    Tensor.half: _to,
    Tensor.cuda: _cuda,
    Tensor.cpu: _cpu,
    Tensor.type: _type,
    Tensor.numpy: _numpy,
    Tensor.__array__: _numpy,
    Tensor.__dlpack__: _export,
    Tensor.__dlpack_device__: _export,
    _getter("__cuda_array_interface__"): _export,
    Tensor.data_ptr: _address,
    _getter("device"): _device,
    _getter("is_cuda"): functools.partial(_on_stand_in, True),
    _getter("is_cpu"): functools.partial(_on_stand_in, False),
    Tensor.get_device: _index,
    torch.get_device: _index,
    Tensor.__repr__: _describe,
    Tensor.__format__: _format,
    torch._pack_padded_sequence: _with_host_lengths,
    torch._pad_packed_sequence: _with_host_lengths,
    torch.nn.functional.scaled_dot_product_attention: _attend,
    torch.nn.functional.multi_head_attention_forward: _attend,
}
