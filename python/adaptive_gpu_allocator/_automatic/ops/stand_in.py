"""Runs on the CPU an op that the program meant for the GPU."""

import re
from typing import Any

import torch

from ... import _variables
from ..._pytorch import internals
from ..._pytorch.patching import Function
from ..._pytorch.steering import Arguments, Keywords
from ..core import marks
from ..job.job import Job
from ..job.moves import FLOAT16, is_slow_on_cpu
from . import autocast, crossing, mixing, visits

# In the errors that a GPU might not raise. It divides an integer by zero, for one.
_ONLY_ON_CPU = re.compile("(?i:cpu|cuda|mkl)|Half|BFloat16|not implemented for|ZeroDivision")


def compute(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    """For any op: what is computed from a tensor on the stand-in is there too."""
    sides = marks.sides_of((*args, *kwargs.values()) if kwargs else args)
    if sides == marks.STAND_IN:
        return _run(job, func, args, kwargs, ())
    if sides <= marks.HOST:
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
        marks.add(result, on_host)
        if marks.bytes_in_use() > job.memory_limit:
            check_memory(job)
        return result
    # Out here the error is gone, and with it any graph that the attempt had begun.
    return leave_to_gpu(job, reason, func, args, kwargs)


def _run_mixed(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    operands = (*args, *kwargs.values())
    if visits.any_is_really_on_gpu(operands):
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
    on_host = tuple(each for each in marks.tensors_in(operands) if not marks.has(each))
    return _run(job, func, args, kwargs, on_host)


def _run_by_item(func: Function, args: Arguments, kwargs: Keywords) -> Any:
    results = func(*args, **kwargs)
    for result, operand in zip(results or (), args[0], strict=False):
        if marks.has(operand):
            marks.add(result)
    return results


def leave_to_gpu(job: Job, reason: str, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    job.demand(reason, own_kernels=False)
    return visits.call(job, func, args, kwargs)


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


def admit(job: Job, result: object, source: object = None) -> None:
    """For a tensor that the program has made on "cuda", or sent there."""
    marks.add(result)
    if isinstance(result, torch.Tensor) and is_slow_on_cpu(result):
        # Under autocast a program casts its other tensors to match the activations.
        is_weight = isinstance(source, torch.nn.Parameter) and not torch.is_autocast_enabled("cuda")
        if is_weight or not autocast.gives_float16():
            job.stay(FLOAT16)
    check_memory(job)


def check_memory(job: Job) -> None:
    if marks.bytes_in_use() > job.memory_limit and job.stands_in:
        reason = f"its tensors take more than {job.memory_limit >> 20} MiB"
        if not job.has_gpus and _variables.job_memory():
            raise torch.OutOfMemoryError(f"CUDA out of memory: {reason}; raise agarun's --mem")
        job.stay(reason)
