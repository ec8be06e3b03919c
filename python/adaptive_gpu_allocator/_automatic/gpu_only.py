"""Notices what cannot run on the CPU, as early as possible: a pending graph cannot move."""

import functools
import importlib.machinery
import sys
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from .._pytorch.patching import Function, Patches
from . import libraries, marks, threads
from .job import Job


def install(patches: Patches, job: Job) -> None:
    patches.wrap(importlib.machinery.SourceFileLoader, "exec_module", _import, patches, job)
    patches.wrap(importlib.machinery.ExtensionFileLoader, "create_module", _load_module, job)
    patches.wrap(type(torch.ops), "load_library", _load_library, job)
    patches.wrap(torch, "compile", _compile, job)
    patches.wrap(torch.cuda.CUDAGraph, "__new__", _new_graph, job)
    if torch.distributed.is_available():
        for module in (torch.distributed, torch.distributed.distributed_c10d):
            patches.wrap(module, "init_process_group", _init_process_group, job)
    if triton := sys.modules.get(_TRITON):
        _watch_triton(patches, job, triton)
    reducers = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
    for kind in (torch.Tensor, torch.nn.Parameter):
        ForkingPickler.register(kind, functools.partial(_share, job, reducers[kind]))


_TRITON = "triton.runtime.jit"


def _take_gpu_for_good(job: Job, reason: str) -> None:
    job.stay(reason, own_kernels=True)
    if job.has_gpus:
        job.need()


def _import(patches: Patches, job: Job, original: Function, loader: Any, module: Any) -> None:
    name = getattr(loader, "name", None)
    if name in libraries.GPU_LIBRARIES:
        _take_gpu_for_good(job, f"it uses {name}")
    original(loader, module)
    if name == _TRITON:
        _watch_triton(patches, job, module)


def _load_module(job: Job, original: Function, loader: object, spec: Any) -> Any:
    _check_extension(job, Path(spec.origin))
    return original(loader, spec)


def _load_library(job: Job, original: Function, ops: object, path: str) -> Any:
    _check_extension(job, Path(path))
    return original(ops, path)


def _check_extension(job: Job, path: Path) -> None:
    if libraries.is_cuda_extension(path):
        job.stay(f"it loads the CUDA extension {path.name}", own_kernels=True)


def _watch_triton(patches: Patches, job: Job, module: ModuleType) -> None:
    patches.wrap(module.JITFunction, "__init__", _define_kernel, job)
    patches.wrap(module.JITFunction, "run", _launch_kernel, job)


def _define_kernel(job: Job, original: Function, self: Any, /, *args: Any, **kwargs: Any) -> None:
    """PyTorch and Triton define kernels on import that most programs never launch."""
    original(self, *args, **kwargs)
    if self.fn.__module__.partition(".")[0] not in ("torch", "triton"):
        job.stay(f"it has the Triton kernel {self.fn.__name__}", own_kernels=True)


def _launch_kernel(job: Job, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    job.demand("it launches a Triton kernel")
    return original(*args, **kwargs)


def _new_graph(job: Job, original: Function, *args: Any, **kwargs: Any) -> Any:
    job.demand("it uses a CUDA graph")
    return original(*args, **kwargs)


def _init_process_group(job: Job, original: Function, *args: Any, **kwargs: Any) -> Any:
    """A group on Gloo may never want a GPU. NCCL takes one without asking PyTorch."""
    reason = "it uses torch.distributed"
    if (args[0] if args else kwargs.get("backend")) == "gloo":
        job.stay(reason, own_kernels=True)
    else:
        _take_gpu_for_good(job, reason)
    if job.gpu and kwargs.get("device_id") is not None:
        kwargs["device_id"] = job.gpu
    return original(*args, **kwargs)


def _compile(job: Job, original: Function, model: Any = None, **options: Any) -> Any:
    """Compiled code is for one device. A function counts only once it is called."""
    if model is None:
        return lambda model: _compile(job, original, model, **options)
    compiled = original(model, **options)
    if options.get("disable"):
        return compiled
    if isinstance(model, (torch.nn.Module, type)):
        _prepare_to_compile(job)
        return compiled

    @functools.wraps(compiled)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling() and not (job.gpu and job.has_own_kernels):
            _prepare_to_compile(job)
            if job.stands_in:
                return model(*args, **kwargs)
        return compiled(*args, **kwargs)

    return call


def _prepare_to_compile(job: Job) -> None:
    _take_gpu_for_good(job, "it uses torch.compile")
    if job.gpu and (watch := threads.current()) and not watch.calls:
        job.reach_safe_point(watch)


def _share(job: Job, reduce: Function, tensor: torch.Tensor) -> Any:
    """Another process would go on using memory that the tensor has left."""
    if job.has_gpus and not job.is_retired and (tensor.is_cuda or marks.has(tensor)):
        job.demand("it shares a GPU tensor with another process")
    return reduce(tensor)
