"""Compiled code is for one device, so it runs only on a GPU that the job will stay on."""

import functools
from typing import Any

import torch

from ..._notices import say_once
from ..._pytorch import internals
from ..._pytorch.patching import Function, Patches
from ..job import safe_points
from ..job.job import Job

_REASON = "it uses torch.compile"


def install(patches: Patches, job: Job) -> None:
    patches.wrap(torch, "compile", _compile, job)


def _compile(job: Job, original: Function, model: Any = None, **options: Any) -> Any:
    """Compiling a module makes the job wait now. A function does so at its first call."""
    if model is None:
        return lambda model: _compile(job, original, model, **options)
    compiled = original(model, **options)
    if options.get("disable"):
        return compiled
    if not isinstance(model, (torch.nn.Module, type)):
        return _uncompiled_on_stand_in(job, model, compiled)
    prepare(job, _REASON)
    if job.stands_in and isinstance(model, torch.nn.Module):
        compiled.forward = _uncompiled_on_stand_in(job, model, compiled.forward)
    return compiled


def _uncompiled_on_stand_in(job: Job, model: Function, compiled: Function) -> Function:
    is_ready = False

    @functools.wraps(compiled)
    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal is_ready
        if not (torch.compiler.is_compiling() or is_ready):
            prepare(job, _REASON)
            if job.stands_in:
                return model(*args, **kwargs)
            is_ready = True
        return compiled(*args, **kwargs)

    return call


def prepare(job: Job, reason: str) -> None:
    if job.is_retired:
        return
    job.stay(reason, own_kernels=True)
    if job.can_get_gpu:
        job.need()
        _describe_every_gpu()
    if job.gpu:
        safe_points.reach(job)


def _describe_every_gpu() -> None:
    """The compiler would list device_count() GPUs, and then look one up by its true index."""
    try:
        properties = internals.COMPILER_DEVICE_PROPERTIES.get()
    except internals.MissingSymbolError as error:
        say_once("compiler", f"compiling may fail on any GPU but the first: {error}")
        return
    ordinals = range(len(torch.cuda.default_generators))
    properties["cuda"] = [internals.cuda_properties(each) for each in ordinals]
