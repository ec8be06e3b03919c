"""Steers the calls that a TorchFunctionMode does not see, and that would make a context.

PyTorch makes some of them itself: an optimizer asks for the current stream at every step, and a
DataLoader's thread sets its device and pins memory.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from . import tracked
from .device import means_gpu
from .patching import Function, Patches
from .steering import Steering

BEFORE_PYTORCHS_OWN_LOADERS = 5


def install(steering: Steering) -> None:
    wrap = Patches().wrap
    accelerator = getattr(torch, "accelerator", None)
    for module in (torch.cuda, accelerator):
        for name, without_gpu in _WITHOUT_GPU.items():
            if hasattr(module, name):  # each module has some of them, depending on the version
                wrap(module, name, _on_device, steering, without_gpu)
    wrap(torch.cuda.device, "__init__", _select_device, steering, -1)
    if selector := getattr(accelerator, "device_index", None):
        wrap(selector, "__init__", _select_device, steering, None)
    wrap(torch.cuda.Stream, "__new__", _new_stream, steering)
    for name in ("record", "wait"):
        wrap(torch.cuda.Event, name, _use_event, steering)
    wrap(Tensor, "pin_memory", _pin_memory, steering)
    wrap(torch.nn.Parameter, "__new__", _new_parameter)
    torch.serialization.register_package(
        BEFORE_PYTORCHS_OWN_LOADERS, lambda _: None, functools.partial(_load_storage, steering)
    )


def _nothing() -> None:
    pass


def _cpu_stream() -> torch.Stream:
    return torch.Stream(device=torch.device("cpu"))


def host_memory() -> tuple[int, int]:
    page = os.sysconf("SC_PAGE_SIZE")
    return page * os.sysconf("SC_AVPHYS_PAGES"), page * os.sysconf("SC_PHYS_PAGES")


# Functions whose one argument is a device, and what each does while the job has no GPU.
_WITHOUT_GPU: dict[str, Callable[[], object]] = {
    "current_stream": _cpu_stream,
    "default_stream": _cpu_stream,
    "get_memory_info": host_memory,
    "mem_get_info": host_memory,
    "set_device": _nothing,
    "set_device_idx": _nothing,
    "set_device_index": _nothing,
    "synchronize": _nothing,
}


def _on_device(
    steering: Steering, without_gpu: Callable[[], object], original: Function, device: object = None
) -> object:
    gpu = steering.gpu
    return original(gpu.index) if gpu else without_gpu()


def _select_device(
    steering: Steering, no_device: int | None, original: Function, self: object, device: object
) -> None:
    """`no_device` is the index that makes this context manager do nothing."""
    gpu = steering.gpu
    original(self, gpu.index if gpu else no_device)


def _granted_index(steering: Steering, what: str) -> int | None:
    if steering.gpu is None:
        raise RuntimeError(
            f"{what} needs a GPU, and the job has none now; use it in a section with device='gpu'"
        )
    return steering.gpu.index


def _new_stream(
    steering: Steering, original: Function, cls: type, device: object = None, *args: Any, **kw: Any
) -> Any:
    index = _granted_index(steering, "a CUDA stream")
    return original(cls, None if "stream_id" in kw else index, *args, **kw)


def _use_event(steering: Steering, original: Function, *args: Any, **kwargs: Any) -> Any:
    _granted_index(steering, "a CUDA event")
    return original(*args, **kwargs)


def _pin_memory(
    steering: Steering, original: Function, tensor: Tensor, *args: Any, **kwargs: Any
) -> Any:
    gpu = steering.gpu
    if gpu is None:
        return tensor
    with torch.cuda.device(gpu.index):
        return original(tensor, *args, **kwargs)


def _new_parameter(
    original: Function, cls: type, data: Tensor | None = None, *args: Any, **kwargs: Any
) -> Any:
    parameter = original(cls, data, *args, **kwargs)
    if tracked.includes(data):
        tracked.add(parameter)
    return parameter


def _load_storage(steering: Steering, storage: Any, location: str) -> UntypedStorage | None:
    """torch.load() would put a storage on the GPU that it was saved from."""
    if not means_gpu(location):
        return None
    loaded: UntypedStorage = storage.cuda(steering.gpu.index) if steering.gpu else storage
    return loaded
