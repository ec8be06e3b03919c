"""Notices what cannot run on the CPU, as early as possible: a pending graph cannot move."""

import ctypes
import functools
import importlib.machinery
import os
import sys
import traceback
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from types import BuiltinFunctionType, ModuleType
from typing import Any

import torch

from .._pytorch.patching import Function, Patches
from . import libraries, marks, visits
from .job import Job


def install(patches: Patches, job: Job) -> None:
    patches.wrap(importlib.machinery.SourceFileLoader, "exec_module", _import, patches, job)
    patches.wrap(importlib.machinery.ExtensionFileLoader, "create_module", _load_module, job)
    patches.wrap(importlib.machinery.ExtensionFileLoader, "exec_module", _run_module, patches, job)
    patches.wrap(ctypes.CDLL, "__init__", _open_library, job)
    patches.wrap(type(torch.ops), "load_library", _load_library, job)
    patches.wrap(torch.cuda.CUDAGraph, "__new__", _new_graph, job)
    if triton := sys.modules.get(_TRITON):
        _watch_triton(patches, job, triton)
    reducers = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
    for kind in (torch.Tensor, torch.nn.Parameter):
        ForkingPickler.register(kind, functools.partial(_share, job, reducers[kind]))


_TRITON = "triton.runtime.jit"


def _import(patches: Patches, job: Job, original: Function, loader: Any, module: Any) -> None:
    name = getattr(loader, "name", None)
    if name in libraries.GPU_LIBRARIES and job.can_get_gpu:
        job.demand(f"it uses {name}")
    original(loader, module)
    if name == _TRITON:
        _watch_triton(patches, job, module)
    if name in libraries.GPU_LIBRARIES and job.granted:
        libraries.keep_to_gpu(name, job.granted.index)


def _load_module(job: Job, original: Function, loader: object, spec: Any) -> Any:
    _check_library(job, Path(spec.origin))
    return original(loader, spec)


def _run_module(patches: Patches, job: Job, original: Function, loader: Any, module: Any) -> None:
    """No mode sees an extension's functions, which the job may call before it can move."""
    original(loader, module)
    could_not_move = job.stands_in and job.has_own_kernels
    if could_not_move and libraries.kind_of(Path(loader.path)) is libraries.Kind.EXTENSION:
        for name, value in list(vars(module).items()):
            if isinstance(value, BuiltinFunctionType):
                patches.wrap(module, name, _call_extension, job)


def _call_extension(job: Job, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    if job.stands_in and marks.any_in((*args, *kwargs.values())):
        job.demand("it calls a CUDA extension")
    return visits.call(job, original, args, kwargs)


def _open_library(
    job: Job, original: Function, self: Any, name: Any, *args: Any, **kw: Any
) -> None:
    """Only a library that is there counts, since many packages merely try for one."""
    original(self, name, *args, **kw)
    if name and not _is_called_by_pytorch():
        _check_library(job, Path(os.fsdecode(name)))


def _is_called_by_pytorch() -> bool:
    callers = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    packages = (name.partition(".")[0] for name in callers)
    ours = ("adaptive_gpu_allocator", "ctypes")
    return next((each for each in packages if each not in ours), "") in ("torch", "triton")


def _load_library(job: Job, original: Function, ops: object, path: str) -> Any:
    if libraries.kind_of(Path(path)) is not libraries.Kind.HARMLESS:
        _note_extension(job, Path(path))
    return original(ops, path)


def _check_library(job: Job, path: Path) -> None:
    kind = libraries.kind_of(path)
    if kind is libraries.Kind.EXTENSION:
        _note_extension(job, path)
    elif kind is libraries.Kind.FOREIGN:
        job.note_foreign_library(path.name)


def _note_extension(job: Job, path: Path) -> None:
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
    if job.borrowed is None:
        return original(*args, **kwargs)
    with torch.no_grad():  # so that operands keep their strides
        return visits.call(job, original, args, kwargs)


def _new_graph(job: Job, original: Function, *args: Any, **kwargs: Any) -> Any:
    job.demand_move("it uses a CUDA graph")
    return original(*args, **kwargs)


def _share(job: Job, reduce: Function, tensor: torch.Tensor) -> Any:
    """Another process would go on using memory that the tensor has left."""
    if job.has_gpus and not job.is_retired and (tensor.is_cuda or marks.has(tensor)):
        job.demand("it shares a GPU tensor with another process")
    return reduce(visits.exported(job, tensor))
