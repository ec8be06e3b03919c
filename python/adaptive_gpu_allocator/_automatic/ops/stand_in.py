"""Runs on the CPU an op that the program meant for the GPU."""

import re
from typing import Any

import torch

from ... import _variables
from ..._pytorch import internals
from ..._pytorch.patching import Function
from ..._pytorch.steering import Arguments, Keywords
from ..core import device_tags
from ..job.job import Job
from ..job.moves import FLOAT16, is_slow_on_cpu
from . import autocast, crossing, mixing, offload

# Matches errors that only the CPU may raise. A GPU divides an integer by zero, for example.
_ONLY_ON_CPU = re.compile("(?i:cpu|cuda|mkl)|Half|BFloat16|not implemented for|ZeroDivision")


def compute(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    """Runs any op. A result computed from a tensor on the stand-in is on the stand-in too."""
    sides = device_tags.sides_of((*args, *kwargs.values()) if kwargs else args)
    if sides == device_tags.STAND_IN:
        return _run(job, func, args, kwargs, ())
    if sides <= device_tags.HOST:
        return func(*args, **kwargs)
    return _run_mixed(job, func, args, kwargs)


def _run(job: Job, func: Function, args: Arguments, kwargs: Keywords, on_host: Arguments) -> Any:
    try:
        if internals.is_any_autocast_enabled():
            result = autocast.call(job, func, args, kwargs, on_host)
        else:
            result = func(*args, **kwargs)
    except RuntimeError as error:
        if not (reason := reason_to_retry(job, func, error)):
            raise
    else:
        device_tags.add(result, on_host)
        if device_tags.bytes_in_use() > job.memory_limit:
            check_memory(job)
        return result
    # Retry outside `except`, so that the error and any graph that the attempt began are freed.
    return leave_to_gpu(job, reason, func, args, kwargs)


def _run_mixed(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    operands = (*args, *kwargs.values())
    if offload.any_is_really_on_gpu(operands):
        reason = "it makes tensors with a part of torch.cuda that the CPU cannot stand in for"
        return leave_to_gpu(job, reason, func, args, kwargs)
    place = mixing.place_of(func, args, kwargs)
    if place is mixing.Place.UNKNOWN and job.has_gpus:
        reason = f"{name_of(func)} mixes tensors of the CPU and the GPU"
        return leave_to_gpu(job, reason, func, args, kwargs)
    if place is mixing.Place.BY_ITEM:
        return _run_by_item(func, args, kwargs)
    to_gpu = place is not mixing.Place.HOST
    if place is not mixing.Place.UNKNOWN and mixing.passes_gradients_over(func):
        args = crossing.bring_over(job, args, to_gpu)
    if not to_gpu:
        return func(*args, **kwargs)
    on_host = tuple(each for each in device_tags.tensors_in(operands) if not device_tags.has(each))
    return _run(job, func, args, kwargs, on_host)


def _run_by_item(func: Function, args: Arguments, kwargs: Keywords) -> Any:
    results = func(*args, **kwargs)
    for result, operand in zip(results or (), args[0], strict=False):
        if device_tags.has(operand):
            device_tags.add(result)
    return results


def leave_to_gpu(job: Job, reason: str, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    job.demand(reason, own_kernels=False)
    return offload.call(job, func, args, kwargs)


def reason_to_retry(job: Job, func: Function, error: Exception) -> str | None:
    if not job.has_gpus:
        return None
    if isinstance(error, autocast.UnknownPolicyError):
        return str(error)
    # An extension refuses a CPU tensor in words of its own.
    if job.has_own_kernels or _ONLY_ON_CPU.search(str(error)):
        return f"{name_of(func)} does not run on the CPU"
    return None


def name_of(func: Function) -> str:
    return getattr(func, "__name__", "an op")


def tag_and_check(job: Job, result: object, source: object = None) -> None:
    """Tags a tensor that the program put on "cuda", and checks that the CPU can cope with it."""
    device_tags.add(result)
    if isinstance(result, torch.Tensor) and is_slow_on_cpu(result):
        # Under autocast a program casts its other tensors to match the activations.
        is_weight = isinstance(source, torch.nn.Parameter) and not torch.is_autocast_enabled("cuda")
        if is_weight or not autocast.gives_float16():
            job.stay(FLOAT16)
    check_memory(job)


def check_memory(job: Job) -> None:
    if device_tags.bytes_in_use() > job.memory_limit and job.stands_in:
        reason = f"its tensors take more than {job.memory_limit >> 20} MiB"
        if not job.has_gpus and _variables.job_memory():
            raise torch.OutOfMemoryError(f"CUDA out of memory: {reason}; raise agarun's --mem")
        job.stay(reason)
