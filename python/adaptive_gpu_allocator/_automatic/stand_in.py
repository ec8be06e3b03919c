"""Runs on the CPU an op that the program meant for the GPU."""

from typing import Any

import torch

from .. import _variables
from .._notices import say_once
from .._pytorch.patching import Function
from .._pytorch.steering import Arguments, Keywords
from . import marks, visits
from .job import FLOAT16, Job, is_slow_on_cpu

_NO_CPU_KERNEL = ("CPU' backend", "not implemented for '", "kernel registered for cpu")


def compute(job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    """For any op: what is computed from a tensor on the stand-in is there too."""
    operands = (*args, *kwargs.values()) if kwargs else args
    if not marks.any_in(operands):
        return func(*args, **kwargs)
    try:
        result = _autocast(func, args, kwargs)
    except RuntimeError as error:
        reason = _reason_to_retry(job, func, operands, error)
        if not (job.has_gpus and reason):
            raise
    else:
        marks.add(result, operands)
        check_memory(job)
        return result
    # Out here the error is gone, and with it any graph that the attempt had begun.
    job.demand(reason, own_kernels=False)
    return visits.call(job, func, args, kwargs)


def _reason_to_retry(job: Job, func: Function, operands: Arguments, error: Exception) -> str | None:
    """An extension refuses a CPU tensor in words of its own."""
    if job.has_own_kernels or any(words in str(error) for words in _NO_CPU_KERNEL):
        return f"{getattr(func, '__name__', 'an op')} does not run on the CPU"
    if visits.any_is_really_on_gpu(operands):
        return "it makes tensors with a part of torch.cuda that the CPU cannot stand in for"
    return None


def admit(job: Job, result: object) -> None:
    """For a tensor that the program has made on "cuda", or sent there."""
    marks.add(result)
    if isinstance(result, torch.Tensor) and is_slow_on_cpu(result):
        job.stay(FLOAT16)
    check_memory(job)


def check_memory(job: Job) -> None:
    if marks.bytes_in_use() > job.memory_limit and job.stands_in:
        reason = f"its tensors take more than {job.memory_limit >> 20} MiB"
        if not job.has_gpus and _variables.job_memory():
            raise torch.OutOfMemoryError(f"CUDA out of memory: {reason}; raise agarun's --mem")
        job.stay(reason)


def _autocast(func: Function, args: Arguments, kwargs: Keywords) -> Any:
    """CUDA's autocast passes CPU tensors by, so the CPU's is on for just this op."""
    if not torch.is_autocast_enabled("cuda"):
        return func(*args, **kwargs)
    dtype = torch.get_autocast_dtype("cuda")
    if dtype == torch.float16:
        say_once("autocast", "float16 autocast runs in float32 while the job is on the CPU")
        dtype = torch.float32
    was_enabled, old_dtype = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
    torch.set_autocast_enabled("cpu", True)
    torch.set_autocast_dtype("cpu", dtype)
    try:
        return func(*args, **kwargs)
    finally:
        torch.set_autocast_enabled("cpu", was_enabled)
        torch.set_autocast_dtype("cpu", old_dtype)
