"""CUDA graphs. A capture records addresses, so the job's tensors must be on the GPU for it."""

import contextlib
from typing import Any

import torch

from ..._pytorch.patching import Function, Patches
from ..core import mirrors
from ..job import staging
from ..job.job import Job
from . import streams

_ATTRIBUTE = "_aga_staging"


def install(patches: Patches, job: Job) -> None:
    generic = getattr(getattr(torch, "accelerator", None), "Graph", None)
    for graph in filter(None, (torch.cuda.CUDAGraph, generic)):
        patches.wrap(graph, "capture_begin", _begin_capture, job)
        for name in filter(vars(graph).__contains__, ("capture_end", "capture_end_post")):
            patches.wrap(graph, name, _end_capture)
        patches.wrap(graph, "replay", _replay)


def on_gpu(job: Job) -> contextlib.ExitStack:
    """Until the result is closed, the job's tensors and streams are really on its GPU."""
    with contextlib.ExitStack() as stack:
        stack.callback(streams.real, job)  # which leaves a stream that is no longer real
        stack.enter_context(staging.on_borrowed_gpu(job))
        streams.separate_all(job)
        return stack.pop_all()


def _begin_capture(job: Job, original: Function, graph: Any, /, *args: Any, **kwargs: Any) -> None:
    with on_gpu(job) as stack:
        original(graph, *args, **kwargs)
        setattr(graph, _ATTRIBUTE, stack.pop_all())


def _end_capture(original: Function, graph: Any) -> None:
    with vars(graph).pop(_ATTRIBUTE, contextlib.nullcontext()):
        original(graph)


def _replay(original: Function, graph: Any) -> None:
    mirrors.sync_all()
    original(graph)
