"""Watches what the program loads. A library that is only loaded makes no job wait."""

import ctypes
import importlib.machinery
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from ..._pytorch.patching import Function, Patches
from ..job.job import Job
from . import claims, frameworks, gpu_only, libraries
from .extensions import Extensions

# What to do with a module once it has been imported.
_WATCHERS = {**frameworks.WATCHERS, **gpu_only.WATCHERS}


def install(patches: Patches, job: Job) -> None:
    extensions = Extensions(patches, job)
    loader = importlib.machinery.ExtensionFileLoader
    patches.wrap(importlib.machinery.SourceFileLoader, "exec_module", _import, patches, job)
    patches.wrap(loader, "create_module", _load_module, job, extensions)
    patches.wrap(loader, "exec_module", _run_module, extensions)
    patches.wrap(ctypes.CDLL, "__init__", _open_library, job, extensions)
    patches.wrap(type(torch.ops), "load_library", _load_library, extensions)
    for name in _WATCHERS:
        if module := sys.modules.get(name):
            _watch(patches, job, name, module)


def _watch(patches: Patches, job: Job, name: str, module: ModuleType) -> None:
    """A version of the library that AGA cannot patch must still import. The job then waits."""
    try:
        _WATCHERS[name](patches, job, module)
    except (AttributeError, KeyError) as error:
        library = name.partition(".")[0]
        job.stay(f"AGA does not know this version of {library}: {error}", own_kernels=True)


def note_foreign_library(job: Job, name: str) -> None:
    if claims.are_noticed():
        job.has_foreign_library = True
    else:  # nothing would notice its first use of a GPU
        job.note_foreign_library(name)


def _import(patches: Patches, job: Job, original: Function, loader: Any, module: Any) -> None:
    original(loader, module)
    if (name := getattr(loader, "name", "")) in _WATCHERS:
        _watch(patches, job, name, module)


def _load_module(
    job: Job, extensions: Extensions, original: Function, loader: object, spec: Any
) -> Any:
    path = Path(spec.origin)
    if libraries.kind_of(path) is libraries.Kind.FOREIGN:
        note_foreign_library(job, path.name)
    with extensions.loading(path):
        return original(loader, spec)


def _run_module(
    extensions: Extensions, original: Function, loader: Any, module: ModuleType
) -> None:
    with extensions.loading(Path(loader.path)):
        original(loader, module)
    extensions.watch_module(module, Path(loader.path))


def _open_library(
    job: Job,
    extensions: Extensions,
    original: Function,
    self: Any,
    name: Any,
    *args: Any,
    **kw: Any,
) -> None:
    """Notes a library only once it has loaded, since many packages probe for missing ones."""
    if not name or _is_called_by_pytorch():
        original(self, name, *args, **kw)
        return
    path = Path(os.fsdecode(name))
    with extensions.loading(path):
        original(self, name, *args, **kw)
    if libraries.kind_of(path) is libraries.Kind.FOREIGN:
        note_foreign_library(job, path.name)


def _is_called_by_pytorch() -> bool:
    callers = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    packages = (name.partition(".")[0] for name in callers)
    ours = ("adaptive_gpu_allocator", "ctypes")
    return next((each for each in packages if each not in ours), "") in ("torch", "triton")


def _load_library(extensions: Extensions, original: Function, ops: object, path: str) -> Any:
    with extensions.loading(Path(path)):
        return original(ops, path)
