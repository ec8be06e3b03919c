"""Streams and events that outlast a move. All their work is on the default stream, in order."""

import time
from typing import Any

import torch

from .._pytorch.patching import Function, Patches
from . import cuda_api
from .job import Job

_FIRST_GPU = torch.device("cuda", 0)


class Event:
    """Keeps the host's time."""

    device = _FIRST_GPU

    def __init__(self, enable_timing: bool = False, *_: object, **__: object) -> None:
        self._is_timed = enable_timing
        self._time = 0.0

    def record(self, stream: object = None) -> None:
        if self._is_timed:
            torch.cuda.synchronize()
        self._time = time.perf_counter()

    def wait(self, stream: object = None) -> None:
        if isinstance(stream, torch.cuda.Stream) and stream != torch.cuda.default_stream():
            torch.cuda.synchronize()

    def query(self) -> bool:
        torch.cuda.synchronize()
        return True

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def elapsed_time(self, end_event: "Event") -> float:
        return (end_event._time - self._time) * 1000


class Stream:
    device = _FIRST_GPU
    device_index = priority = stream_id = cuda_stream = 0

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def record_event(self, event: Any = None) -> Any:
        event = event or Event()
        event.record()
        return event

    def wait_event(self, event: Any) -> None:
        event.wait()

    def wait_stream(self, stream: Any) -> None:
        self.wait_event(stream.record_event())

    def query(self) -> bool:
        torch.cuda.synchronize()
        return True

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def is_capturing(self) -> bool:
        return False


_DEFAULT = Stream()


def install(patches: Patches, job: Job) -> None:
    for name in ("current_stream", "default_stream"):
        cuda_api.wrap_everywhere(patches, name, cuda_api.on_granted_gpu, job, lambda _: _DEFAULT)
    cuda_api.wrap_everywhere(patches, "set_stream", _set_stream)
    patches.wrap(torch.cuda.StreamContext, "__init__", _select_stream)
    patches.wrap(torch.cuda.Stream, "__new__", _new_stream, job)
    patches.wrap(torch.cuda.Event, "__new__", _new_event, job)
    for name in ("record", "wait"):
        patches.wrap(torch.cuda.Event, name, _use_event)
    patches.wrap(torch.Tensor, "record_stream", _record_stream)


def _new_stream(
    job: Job, original: Function, cls: type, device: object = None, *args: Any, **kwargs: Any
) -> Any:
    if "stream_id" in kwargs or "stream_ptr" in kwargs:  # it exists already
        return original(cls, device, *args, **kwargs)
    job.need()
    if job.gpu is None or (job.has_stood_in and not job.must_stay):
        return Stream()
    job.stay("it has CUDA streams")
    return original(cls, job.gpu.index, *args, **kwargs)


def _new_event(job: Job, original: Function, cls: type, *args: Any, **kwargs: Any) -> Any:
    """A job keeps to one kind, since its events are compared with each other."""
    job.need()
    if job.has_stood_in and not job.has_own_kernels:
        return Event(*args, **kwargs)
    job.stay("it has CUDA events")
    return original(cls, *args, **kwargs)


def _set_stream(original: Function, stream: object) -> None:
    if not isinstance(stream, Stream):
        original(stream)


def _select_stream(original: Function, self: object, stream: object) -> None:
    original(self, None if isinstance(stream, Stream) else stream)


def _use_event(original: Function, event: object, stream: object = None) -> None:
    original(event, None if isinstance(stream, Stream) else stream)


def _record_stream(original: Function, tensor: torch.Tensor, stream: object) -> None:
    if not isinstance(stream, Stream):
        original(tensor, stream)
