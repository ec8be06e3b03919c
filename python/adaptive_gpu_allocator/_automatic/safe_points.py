"""Offers the job a move before top-level module calls, and after backward() and optimizer steps."""

import time
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.optim.optimizer import register_optimizer_step_post_hook

from .._pytorch.patching import Function, Patches
from . import threads
from .job import Job

# A job that is this slow on the CPU gains little there, and would miss most offers.
LONGEST_PASS_SECONDS = 30.0


def install(patches: Patches, job: Job) -> None:
    if job.has_gpus:
        patches.wrap(torch.nn.Module, "__call__", _call_module, job)
        patches.wrap(torch.Tensor, "backward", _backward, job)
        register_optimizer_step_post_hook(lambda optimizer, *_: _after_update(job, optimizer))


def _after_update(job: Job, optimizer: torch.optim.Optimizer) -> None:
    if not (is_dynamo_compiling() or job.is_retired):
        job.report_step(job.steps.note_update(optimizer))
        _reach(job)


def _reach(job: Job) -> None:
    if is_dynamo_compiling() or job.is_retired:
        return
    watch = threads.current()
    if watch and not watch.calls and not watch.passes:
        job.reach_safe_point(watch)


def _call_module(job: Job, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    if is_dynamo_compiling():
        return original(*args, **kwargs)
    watch = threads.current()
    if watch is None and torch._C._current_graph_task_id() == -1:
        job.stay("it computes in a thread that began before PyTorch was imported")
    if watch is None or watch.passes:
        return original(*args, **kwargs)
    if not job.is_retired:
        job.report_step(job.steps.note_call())
    _reach(job)
    with _Pass(job, watch):
        return original(*args, **kwargs)


def _backward(job: Job, original: Function, /, *args: Any, **kwargs: Any) -> None:
    """Each mode on the stack calls this again."""
    watch = None if is_dynamo_compiling() else threads.current()
    if watch is None or watch.passes:
        original(*args, **kwargs)
        return
    with _Pass(job, watch):
        original(*args, **kwargs)
    _reach(job)


class _Pass:
    """A top-level forward or backward pass, which has no safe point inside it."""

    def __init__(self, job: Job, watch: threads.Watch) -> None:
        self._job, self._watch = job, watch
        self._began = time.monotonic()

    def __enter__(self) -> None:
        self._watch.passes += 1

    def __exit__(self, error: object, *_: object) -> None:
        self._watch.passes -= 1
        is_slow = time.monotonic() - self._began > LONGEST_PASS_SECONDS
        if is_slow and self._job.stands_in and error is None:
            self._job.stay(f"one pass takes over {LONGEST_PASS_SECONDS:g}s on the CPU")
