"""The calls that the CPU would run, but not as a GPU does. The GPU decides what they give."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._pytorch.patching import Function
from .._pytorch.steering import Arguments, Keywords
from . import marks, schemas, stand_in, transfers
from .job import Job

_Test = Callable[[Arguments, Keywords], bool]


def choose(func: Function) -> Callable[[Job, Function, Arguments, Keywords], Any] | None:
    differs = _always if _lacks_cuda_kernel(func) else _TESTS.get(schemas.stem_of(func))
    return functools.partial(_call, differs) if differs else None


def _call(differs: _Test, job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    may_wait = job.stands_in and job.has_gpus
    if may_wait and differs(args, kwargs) and marks.any_in((*args, *kwargs.values())):
        reason = f"{stand_in.name_of(func)} would not give a GPU's result on the CPU"
        return stand_in.leave_to_gpu(job, reason, func, args, kwargs)
    return transfers.create(job, func, args, kwargs)


def _lacks_cuda_kernel(func: Function) -> bool:
    has_kernel = torch._C._dispatch_has_computed_kernel_for_dispatch_key
    names = [op.name() for op in schemas.overloads_of(func)]
    for_cpu = [
        each for each in names if torch._C._dispatch_has_kernel(each) and has_kernel(each, "CPU")
    ]
    return bool(for_cpu) and not any(has_kernel(each, "CUDA") for each in for_cpu)


def _always(args: Arguments, kwargs: Keywords) -> bool:
    return True


def _has_integers(args: Arguments, kwargs: Keywords) -> bool:
    first = next(marks.tensors_in((*args, *kwargs.values())), None)
    return first is not None and not (first.is_floating_point() or first.is_complex())


def _splits_by_gpu_tensor(args: Arguments, kwargs: Keywords) -> bool:
    return any(
        isinstance(each, Tensor) and marks.has(each) for each in (*args[1:], *kwargs.values())
    )


_TESTS: dict[str, _Test] = {
    **dict.fromkeys(schemas.names("apply histogramdd map map2"), _always),
    **dict.fromkeys(
        schemas.names("addbmm addmm addmv baddbmm bmm dot matmul mm mv vdot"), _has_integers
    ),
    "tensor_split": _splits_by_gpu_tensor,
}
