"""Makes torch.cuda and torch.accelerator show one steady GPU, and keeps them off the others."""

import inspect
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .._pytorch.device import means_gpu
from .._pytorch.patching import Function, Patches
from .._pytorch.wrappers import host_memory
from . import handlers, marks, threads, visibility
from .job import Job

# Each has its own references to the others' functions.
_MODULES = (
    torch.cuda,
    torch.cuda.graphs,
    torch.cuda.memory,
    torch.cuda.random,
    torch.accelerator,
    torch.accelerator.memory,
)


def install(patches: Patches, job: Job) -> None:
    for name, answer in _WITHOUT_GPU.items():
        wrap_everywhere(patches, name, on_granted_gpu, job, answer)
    for name, replacement in _REPLACEMENTS.items():
        wrap_everywhere(patches, name, replacement, job)
    patches.wrap(torch.cuda, "_lazy_init", _initialise, job)
    patches.wrap(torch.cuda, "init", _need, job)
    for module in (torch.cuda.random, torch.cuda.memory):
        patches.wrap(module, "_lazy_init", _need, job)
    patches.wrap(torch.cuda.device, "__init__", _select_device, job, -1)
    patches.wrap(torch.accelerator.device_index, "__init__", _select_device, job, None)
    patches.wrap(Tensor, "pin_memory", _pin_memory, job)
    patches.wrap(torch.nn.RNNBase, "flatten_parameters", _only_on_gpu, job)
    patches.wrap(torch.nn.DataParallel, "forward", _data_parallel, job)


def wrap_everywhere(patches: Patches, name: str, replacement: Function, *first: object) -> None:
    for module in _MODULES:
        patches.wrap(module, name, replacement, *first)


def on_granted_gpu(
    job: Job, without_gpu: Callable[[Job], object], original: Function, *args: Any, **kwargs: Any
) -> Any:
    """For a function whose first argument is a device."""
    if job.gpu is None:
        return without_gpu(job)
    kwargs = {key: value for key, value in kwargs.items() if not key.startswith("device")}
    return original(job.gpu.index, *args[1:], **kwargs)


def _nothing(job: Job) -> None:
    pass


def _memory_info(job: Job) -> tuple[int, int]:
    """Programs size their batches by this, so it is the GPU's total that counts."""
    total: int = torch.cuda.get_device_properties(0).total_memory
    if job.gpu:  # the question was the first need
        return torch.cuda.mem_get_info(0)
    return max(0, total - marks.bytes_in_use()), total


class _Zeros(dict[str, int]):
    def __missing__(self, key: str) -> int:
        return 0


def _memory_stats(job: Job) -> dict[str, int]:
    kinds, moments = ("active", "allocated", "reserved"), ("current", "peak")
    used = marks.bytes_in_use()
    return _Zeros({f"{kind}_bytes.all.{moment}": used for kind in kinds for moment in moments})


_WITHOUT_GPU: dict[str, Callable[[Job], object]] = {
    "get_memory_info": _memory_info,
    "mem_get_info": _memory_info,
    "memory_stats": _memory_stats,
    "memory_stats_as_nested_dict": lambda job: {},
    "memory_summary": lambda job: f"On the CPU, tensors take {marks.bytes_in_use():,} bytes\n",
    "reset_accumulated_memory_stats": _nothing,
    "reset_peak_memory_stats": _nothing,
    "set_device": _nothing,
    "set_device_idx": _nothing,
    "set_device_index": _nothing,
    "synchronize": _nothing,
}


def _is_available(job: Job, original: Function) -> bool:
    return not visibility.program_hid_gpus()


def _device_count(job: Job, original: Function) -> int:
    return 0 if visibility.program_hid_gpus() else 1


def _current_device(job: Job, original: Function) -> int:
    return job.shown_index


def _properties(job: Job, original: Function, device: object = None) -> Any:
    """On the CPU they are those of the first GPU that the job may get."""
    if not hasattr(torch.cuda._tls, "is_initializing"):
        job.need()
    if job.has_gpus:
        return torch.cuda._get_device_properties(job.gpu.index if job.gpu else 0)  # type: ignore[attr-defined]
    return types.SimpleNamespace(
        name="CPU",
        major=8,
        minor=0,
        total_memory=host_memory()[1],
        multi_processor_count=torch.get_num_threads(),
    )


def _is_capturing(job: Job, original: Function) -> bool:
    return job.gpu is not None and original()


def _only_on_gpu(job: Job, original: Function, *args: Any, **kwargs: Any) -> None:
    if job.gpu:
        original(*args, **kwargs)


def _on_gpu_for_good(job: Job, original: Function, *args: Any, **kwargs: Any) -> Any:
    """For what acts on one particular GPU. Its device need not be the first argument."""
    job.demand(f"it calls torch.cuda.{original.__name__}()", own_kernels=False)
    call = inspect.signature(original).bind(*args, **kwargs)
    call.arguments["device"] = job.granted
    return original(*call.args, **call.kwargs)


_REPLACEMENTS: dict[str, Function] = {
    "current_device": _current_device,
    "current_device_idx": _current_device,
    "current_device_index": _current_device,
    "device_count": _device_count,
    "empty_cache": _only_on_gpu,
    "get_device_properties": _properties,
    "ipc_collect": _only_on_gpu,
    "is_available": _is_available,
    "is_current_stream_capturing": _is_capturing,
    "set_per_process_memory_fraction": _on_gpu_for_good,
}


def _need(job: Job, original: Function) -> None:
    job.need()


def _initialise(job: Job, original: Function) -> None:
    """PyTorch calls this before it uses CUDA in a way that nothing here has caught."""
    if job.granted is None and not hasattr(torch.cuda._tls, "is_initializing"):
        job.demand("it uses a part of torch.cuda that the CPU cannot stand in for")
    original()


def _select_device(
    job: Job, no_device: int | None, original: Function, self: object, device: Any
) -> None:
    """`no_device` is the index that makes this context manager do nothing."""
    original(
        self, job.gpu.index if job.gpu and (device is None or means_gpu(device)) else no_device
    )


def _pin_memory(job: Job, original: Function, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    with threads.calling():
        return original(tensor, *args, **kwargs) if handlers.can_pin(job) else tensor


def _data_parallel(job: Job, original: Function, self: Any, /, *args: Any, **kwargs: Any) -> Any:
    """With one GPU it only sends the inputs there, but does that out of any mode's sight."""
    if not self.device_ids or (job.gpu and job.gpu.index == 0):
        return original(self, *args, **kwargs)
    args, kwargs = tree_map_only(Tensor, Tensor.cuda, (args, kwargs))
    return self.module(*args, **kwargs)
