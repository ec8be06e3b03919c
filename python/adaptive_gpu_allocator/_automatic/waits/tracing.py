"""Tracers and profilers record the device and the ops that really run, so they need the GPU."""

from typing import Any

import torch

from ..._pytorch import internals
from ..._pytorch.patching import Function, Patches
from ..job.job import Job
from . import compiling


def install(patches: Patches, job: Job) -> None:
    if not job.has_gpus:
        return
    for owner, name, what in [
        (torch.export, "export", "torch.export"),
        (torch.autograd.profiler.profile, "__init__", "the profiler"),
        (torch.profiler.profile, "__init__", "the profiler"),
    ]:
        patches.wrap(owner, name, _trace, job, what)
    if internals.VERSION <= (2, 15):
        for name in ("trace", "trace_module"):
            patches.wrap(torch.jit, name, _trace, job, "torch.jit.trace")
    if (2, 5) <= internals.VERSION <= (2, 10):
        patches.wrap(torch.export, "export_for_training", _trace, job, "torch.export")
    for symbol in internals.TRACERS:
        symbol.wrap(patches, _trace, job, "torch.jit.trace")
    patches.wrap(internals.TorchDispatchMode, "__enter__", _enter_mode, job)
    patches.wrap(torch.autograd.graph.saved_tensors_hooks, "__enter__", _enter_hooks, job)


def _trace(job: Job, what: str, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    _prepare(job, f"it uses {what}")
    return original(*args, **kwargs)


def _enter_mode(job: Job, original: Function, mode: object) -> Any:
    """Such a mode sees the CPU's ops and devices, beneath the mode that hides them."""
    if not job.has_own_kernels:
        _prepare(job, f"it uses the dispatch mode {type(mode).__name__}")
    return original(mode)


def _enter_hooks(job: Job, original: Function, hooks: Any) -> Any:
    """Such hooks run inside an op, where they would see the CPU. PyTorch's own do not care."""
    if not str(getattr(hooks.pack_hook, "__module__", "")).startswith("torch."):
        job.stay("it has hooks on saved tensors", own_kernels=True)
    return original(hooks)


def _prepare(job: Job, reason: str) -> None:
    """A program that has not needed "cuda" yet waits only when it does."""
    if job.stands_in or job.gpu:
        compiling.prepare(job, reason)
    else:
        job.stay(reason, own_kernels=True)
