"""Triton's kernels, which the CPU cannot stand in for."""

from types import ModuleType
from typing import Any

import torch

from ..._pytorch.patching import Function, Patches
from ..core import threads
from ..job.job import Job
from ..ops import offload


def _watch_triton(patches: Patches, job: Job, module: ModuleType) -> None:
    """Waits only at a launch, since many packages define kernels that are never launched."""
    patches.wrap(module.JITFunction, "run", _launch_kernel, job)


WATCHERS = {"triton.runtime.jit": _watch_triton}


def _launch_kernel(job: Job, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    job.demand("it launches a Triton kernel")
    if job.borrowed is None:
        return original(*args, **kwargs)
    with threads.calling(), torch.no_grad():  # without a graph, operands keep their strides
        return offload.call(job, original, args, kwargs)
