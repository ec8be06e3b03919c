"""Keeps the steady device inside backward(), where hooks and custom Functions run."""

import functools
from typing import Any

import torch
import torch.utils.checkpoint

from .._pytorch.patching import Function, Patches
from . import marks, threads
from .job import Job


def install(patches: Patches, job: Job) -> None:
    patches.wrap(torch.autograd, "_engine_run_backward", _run_backward, job)
    patches.wrap(torch.autograd.Function, "apply", _apply_function, job)
    checks = torch.utils.checkpoint._allowed_determinism_checks_to_fns
    checks["default"] = functools.partial(_truthfully, checks["default"])
    for scripted in (torch._C.ScriptFunction, torch._C.ScriptMethod):
        patches.wrap(scripted, "__call__", _call_script, job)


def _truthfully(describe: Function, tensor: torch.Tensor) -> Any:
    """Activation checkpointing compares a device seen inside an op with one seen outside."""
    with torch._C.DisableTorchFunction():
        return describe(tensor)


def _run_backward(job: Job, original: Function, *args: Any, **kwargs: Any) -> Any:
    # Even on the CPU this initialises the driver, which makes a process with no handle wait.
    job.source.connect()
    inputs = args[4] if len(args) > 4 else kwargs.get("inputs")
    job.graphs.note_backward(in_part=bool(inputs))
    with threads.watched():
        return original(*args, **kwargs)


def _apply_function(job: Job, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    if job.stands_in and not torch.compiler.is_dynamo_compiling():
        outputs = result if isinstance(result, tuple) else (result,)
        for output in outputs:
            if isinstance(output, torch.Tensor) and output.grad_fn and marks.has(output):
                output.grad_fn.register_prehook(marks.add)
                break
    return result


def _call_script(job: Job, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """No mode sees inside TorchScript, which may name a device, draw, or keep tensors."""
    if job.gpu or (job.stands_in and marks.any_in((*args, *kwargs.values()))):
        job.stay("it runs TorchScript")
    result = original(*args, **kwargs)
    if job.stands_in and marks.any_in((*args, *kwargs.values())):
        marks.add(result, args)
    return result
