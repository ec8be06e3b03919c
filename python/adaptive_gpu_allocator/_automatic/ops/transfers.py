"""The calls of PyTorch that make a tensor on a device, or send one there."""

import functools
from typing import Any

import torch
from torch import Tensor

from ..._pytorch import internals
from ..._pytorch.device import means_gpu
from ..._pytorch.patching import Function
from ..._pytorch.steering import Arguments, Keywords
from ..core import device_tags
from ..cuda import indices
from ..job.job import Job
from . import crossing, offload, pinning, stand_in

_CPU = torch.device("cpu")
_CONVERTERS = (torch.as_tensor, torch.asarray, torch.tensor)
_ALWAYS_COPIED = (list, tuple, int, float, type(None))


def steer(job: Job, device: Any) -> torch.device:
    """Returns the real device for a `device` argument that asks for the GPU."""
    job.need()
    index = device if isinstance(device, int) else torch.device(device).index
    if index and not (job.granted and index == job.granted.index):
        indices.check(job, index)
        job.names_other_gpus = True
    return job.gpu or _CPU


def is_on_gpu(job: Job, tensor: Tensor) -> bool:
    return tensor.is_cuda or (job.stands_in and device_tags.has(tensor))


def named_device(func: Function, kwargs: Keywords) -> Any:
    device = kwargs.get("device")
    # The mode behind torch.set_default_device() runs after ours.
    if device is None and func in internals.device_constructors():
        return internals.default_device()
    return device


# Making tensors.


def create(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    if kwargs.get("pin_memory") and not pinning.can_pin(job):
        return _create_pinned(job, func, args, kwargs)
    device = named_device(func, kwargs)
    source = args[0] if args else kwargs.get("data", kwargs.get("obj"))
    if device is None:
        return _create_by_default(job, func, args, kwargs, source)
    if not means_gpu(device):
        result = func(*args, **kwargs)
        return _finish_transfer(job, result, source, False) if job.stands_in else result
    kwargs = {**kwargs, "device": steer(job, device)}
    if not job.stands_in:
        return func(*args, **kwargs)
    try:
        result = func(*args, **kwargs)
    except RuntimeError as error:
        if not (reason := stand_in.reason_to_retry(job, func, error)):
            raise
    else:
        return _finish_transfer(job, _own_memory(func, result, source, kwargs), source, True)
    job.demand(reason, own_kernels=False)
    return offload.call(job, func, args, {**kwargs, "device": job.granted})


def _create_by_default(
    job: Job, func: Function, args: Arguments, kwargs: Keywords, source: object
) -> Any:
    if not job.stands_in:
        return func(*args, **kwargs)
    follows_source = func in (*_CONVERTERS, torch.vander) and isinstance(source, Tensor)
    if follows_source or func not in internals.device_constructors():
        return stand_in.compute(job, func, args, kwargs)
    result = func(*args, **kwargs)
    if "out" not in kwargs:
        device_tags.note_on_host(result)
    return result


def _create_pinned(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    result = create(job, func, args, {**kwargs, "pin_memory": False})
    # torch.tensor() pins only a temporary copy
    if is_on_gpu(job, result) and func is not torch.tensor:
        raise RuntimeError("Only dense CPU tensors can be pinned")
    return result if is_on_gpu(job, result) else pinning.pass_for_pinned(result)


def _own_memory(func: Function, result: Any, source: object, kwargs: Keywords) -> Any:
    """Copies the result of a conversion, which on the CPU shares memory with an array."""
    if func not in _CONVERTERS or (isinstance(source, Tensor) and device_tags.has(source)):
        return result
    if kwargs.get("copy") is False:
        raise ValueError("can't alias a tensor on the CPU as one on 'cuda:0'.")
    if isinstance(source, (Tensor, *_ALWAYS_COPIED)):
        return result
    return result.detach().clone().requires_grad_(result.requires_grad)


def _create_sparse(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    """A sparse tensor shares its parts' memory. With no device named, it goes where they are."""
    device = named_device(func, kwargs)
    if means_gpu(device):
        job.need()
    if not job.stands_in:
        return create(job, func, args, kwargs)
    if device is None:
        return stand_in.compute(job, func, args, kwargs)
    to_gpu = means_gpu(device)

    def bring(part: Any) -> Any:
        if isinstance(part, Tensor):
            return crossing.on_side(job, part, to_gpu)
        return part.copy() if to_gpu and hasattr(part, "__array_interface__") else part

    kwargs = {key: bring(value) for key, value in kwargs.items()}
    return create(job, func, tuple(map(bring, args)), kwargs)


def _new(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    """Tensor.new() shares memory with an array."""
    if len(args) == 2 and hasattr(args[1], "__array_interface__") and is_on_gpu(job, args[0]):
        args = (args[0], args[1].copy())
    return create(job, func, args, kwargs)


def _new_tensor(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    data = args[1] if len(args) > 1 else kwargs.get("data")
    if job.stands_in and isinstance(data, Tensor) and kwargs.get("device") is None:
        leader = args[0] if _new_tensor_follows_self() else data
        kwargs = {**kwargs, "device": "cuda" if device_tags.has(leader) else leader.device}
    return create(job, func, args, kwargs)


@functools.cache
def _new_tensor_follows_self() -> bool:
    """In older versions, new_tensor() puts its result on the device of `data`, not of `self`."""
    return torch.empty(0, device="meta").new_tensor(torch.empty(0, device="cpu")).is_meta


# Sending tensors.


def _finish_transfer(
    job: Job, result: Any, source: object, to_gpu: bool, memory_format: Any = None
) -> Any:
    """A transfer between the host and the stand-in copies, as a real one does."""
    if isinstance(result, Tensor) and isinstance(source, Tensor):
        if device_tags.has(source) != to_gpu and not result.is_meta:
            result = crossing.finish(job, result, source, memory_format)
    elif not to_gpu:
        device_tags.note_on_host(result)
    if to_gpu:
        stand_in.tag_and_check(job, result, source)
    return result


def _to(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    tensor, *rest = args
    target = rest[0] if rest else kwargs.get("device", kwargs.get("other", kwargs.get("tensor")))
    if isinstance(target, (str, int, torch.device)):
        to_gpu = means_gpu(target)
        if to_gpu and rest:
            rest[0] = steer(job, target)
        elif to_gpu:
            kwargs = {**kwargs, "device": steer(job, target)}
    else:
        to_gpu = is_on_gpu(job, target if isinstance(target, Tensor) else tensor)
    result = func(tensor, *rest, **kwargs)
    if not job.stands_in:
        return result
    result = _finish_transfer(job, result, tensor, to_gpu, kwargs.get("memory_format"))
    if not to_gpu and _is_non_blocking(rest, kwargs) and device_tags.has(tensor):
        pinning.pass_for_pinned(result)  # as PyTorch does, so that it need not wait
    return result


def _is_non_blocking(rest: list[Any], kwargs: Keywords) -> bool:
    flags = (each for each in rest if isinstance(each, bool))
    return bool(next(flags, kwargs.get("non_blocking")))


def _parse_to(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    """Module.to() passes the device that this returns on to each tensor."""
    device, *rest = func(*args, **kwargs)
    is_like_gpu_tensor = job.stands_in and device_tags.any_in((*args, *kwargs.values()))
    return torch.device("cuda", 0) if is_like_gpu_tensor else device, *rest


def _cuda(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    options = dict(zip(("device", "non_blocking"), args[1:], strict=False), **kwargs)
    device = options.pop("device", None)
    if device is not None and not means_gpu(device):
        return func(*args, **kwargs)  # which raises
    return _to(job, Tensor.to, (args[0], device or "cuda"), options)


def _cpu(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    result = func(*args, **kwargs)
    if not job.stands_in:
        return result
    return _finish_transfer(job, result, args[0], False, kwargs.get("memory_format"))


def _type(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    """Tensor.type() takes and gives names such as "torch.cuda.FloatTensor"."""
    tensor, kind = args[0], args[1] if len(args) > 1 else kwargs.get("dtype")
    if kind is None:
        name = func(tensor)
        is_tagged = job.stands_in and device_tags.has(tensor)
        return name.replace("torch.", "torch.cuda.") if is_tagged else name
    if isinstance(kind, torch.dtype):
        return _to(job, Tensor.to, (tensor, kind), {})
    name = kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"
    if name.startswith("torch.cuda.") and "sparse" not in name:
        dtype = getattr(torch, name.removeprefix("torch.cuda.")).dtype
        return _to(job, Tensor.to, (tensor, "cuda", dtype), {})
    return _cpu(job, func, args, kwargs)


def _set_data(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    """The tensor follows its new data. Its gradient stays behind, so tag the gradient first."""
    if job.stands_in and device_tags.has(args[0]) and args[0].is_leaf:
        device_tags.add(args[0].grad)
    return func(*args)


def _numpy(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    """An array would share memory with the tensor only until the next move."""
    if not (job.stands_in and device_tags.has(args[0])):
        return func(*args, **kwargs)
    if not kwargs.get("force"):
        raise TypeError(
            "can't convert cuda:0 device type tensor to numpy. "
            "Use Tensor.cpu() to copy the tensor to host memory first."
        )
    return func(*args, **kwargs).copy()


def _share_memory(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    """share_memory_() does nothing to a tensor on a GPU."""
    return args[0] if job.stands_in and device_tags.has(args[0]) else func(*args)


HANDLERS = {
    Tensor.to: _to,
    Tensor.type_as: _to,
    Tensor.half: _to,
    internals.parse_module_to: _parse_to,
    Tensor.cuda: _cuda,
    Tensor.cpu: _cpu,
    Tensor.type: _type,
    Tensor.data.__set__: _set_data,  # type: ignore[attr-defined]
    Tensor.numpy: _numpy,
    Tensor.__array__: _numpy,
    Tensor.share_memory_: _share_memory,
    Tensor.new: _new,
    Tensor.new_tensor: _new_tensor,
    **{
        getattr(torch, f"sparse_{layout}_tensor"): _create_sparse
        for layout in ("coo", "csr", "csc", "bsr", "bsc", "compressed")
    },
}
