"""Notes when the program's passes begin and end, and lets the job move between them."""

import functools
import time
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from ..._pytorch import internals
from ..._pytorch.patching import Function, Patches
from ..core import threads
from .job import Job

# A job that is this slow on the CPU gains little there.
LONGEST_PASS_SECONDS = 30.0
# How long a pending graph puts a move off. A graph that survives a step is probably unused.
GRACE_SECONDS = 2.5
_GRACE_AFTER_STEP_SECONDS = 1.0


def install(patches: Patches, job: Job) -> None:
    if job.has_gpus:
        patches.wrap(torch.nn.Module, "__call__", _call_module, job)
        patches.wrap(torch.Tensor, "backward", _run_and_reach, job)
        hook_step = torch.optim.Optimizer.profile_hook_step
        replacement = functools.partial(_hook_step, job, hook_step)
        patches.set(torch.optim.Optimizer, "profile_hook_step", staticmethod(replacement))


def reach(job: Job, grace: float = GRACE_SECONDS) -> None:
    watch = threads.current()
    if watch and not (watch.calls or watch.passes or job.is_retired):
        job.reach_safe_point(grace)
        _choose_mode(job, watch, is_in_pass=False)


def _choose_mode(job: Job, watch: threads.Watch, is_in_pass: bool) -> None:
    """Turns the mode off during a pass if it can, since most ops run there.

    Between passes the mode stays on, so that another thread can stop this one for a move.
    """
    if not (job.needs_mode or watch.halt) and (is_in_pass or job.must_stay):
        watch.disable()
        if not (watch.halt or job.needs_mode):  # or a move has begun meanwhile
            return
    watch.enable()
    if watch.halt:
        with threads.calling():  # which pauses for the move
            pass


def _hook_step(job: Job, original: Function, step: Function) -> Function:
    """PyTorch wraps the step() of each class of optimizer, when it first makes one."""
    hooked = original(step)

    @functools.wraps(hooked)
    def update(optimizer: torch.optim.Optimizer, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or job.is_retired:
            return hooked(optimizer, *args, **kwargs)
        is_outermost = not (threads.current() or threads.Watch()).passes
        reach(job)
        result = _run(job, hooked, optimizer, *args, **kwargs)
        if is_outermost:
            job.report_step(job.steps.note_update(optimizer))
            reach(job, _GRACE_AFTER_STEP_SECONDS)
        return result

    return update


def _call_module(job: Job, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    if is_dynamo_compiling():
        return original(*args, **kwargs)
    watch = threads.current()
    if watch is None:
        if internals.current_graph_task_id() == -1:
            job.stay("it computes in a thread that began before PyTorch was imported")
    elif not watch.passes:
        if not job.is_retired:
            job.report_step(job.steps.note_call())
        reach(job)
        return _run(job, original, *args, **kwargs)
    elif watch.halt is threads.Halt.WHERE_SAFE and internals.current_graph_task_id() == -1:
        watch.enable()
    return original(*args, **kwargs)


def _run_and_reach(job: Job, original: Function, /, *args: Any, **kwargs: Any) -> None:
    """Wraps backward(). Each mode on the stack calls this wrapper again."""
    if is_dynamo_compiling():
        original(*args, **kwargs)
    else:
        _run(job, original, *args, **kwargs)
        reach(job, _GRACE_AFTER_STEP_SECONDS)


def _run(job: Job, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Runs `original` as a pass, unless a pass is already running."""
    watch = threads.current()
    if watch is None or watch.passes or watch.calls or job.is_retired:
        return original(*args, **kwargs)
    _choose_mode(job, watch, is_in_pass=True)
    began, stood_in = time.monotonic(), job.stands_in
    watch.passes += 1
    try:
        result = original(*args, **kwargs)
    finally:
        watch.passes -= 1
        if not job.is_retired:
            _choose_mode(job, watch, is_in_pass=False)
    if stood_in and job.stands_in and time.monotonic() - began > LONGEST_PASS_SECONDS:
        job.stay(f"one pass takes over {LONGEST_PASS_SECONDS:g}s on the CPU")
    return result
