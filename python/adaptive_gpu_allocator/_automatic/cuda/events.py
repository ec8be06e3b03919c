"""Events that outlast a move.

An event recorded on a GPU has a real event behind it. An event recorded on the stand-in completes
at once, at the host's time. An event on a GPU that the job has left is complete too, because a move
waits for all work.
"""

import dataclasses
import functools
import time
from typing import Any

import torch

from ..._pytorch import internals
from ..._pytorch.patching import Function, Patches
from ..core import mirrors
from ..job.job import Job
from . import indices, members, streams

_Real: Any = internals.CudaEvent
_Generic: Any = torch.Event

_ATTRIBUTE = "_aga_event"
_FLAGS = ("enable_timing", "blocking", "interprocess", "external")
_Misuse = ValueError if torch.__version__ >= "2.8" else RuntimeError


@dataclasses.dataclass
class _State:
    flags: dict[str, bool]
    recorded_at: float | None = None  # by the host's clock
    real: Any = None
    gpu: torch.device | None = None  # as in streams.py
    is_shared: bool = False  # with other code, so it is real wherever the job is


def install(patches: Patches, job: Job) -> None:
    patches.wrap(torch.cuda.Event, "__new__", _new)
    generic = members.substitute(patches, internals.Event, functools.partial(_new_generic, job))
    patches.wrap(torch.cuda.Event, "from_ipc_handle", _open, job)
    for owner in (torch.cuda.Event, generic):
        _MEMBERS.install(patches, job, owner)


def _new(original: Function, cls: type, *args: Any, **kwargs: Any) -> Any:
    event = original(cls, *args, **kwargs)  # which needs no GPU
    setattr(event, _ATTRIBUTE, _State(dict(zip(_FLAGS, args, strict=False), **kwargs)))
    return event


def _new_generic(job: Job, cls: type, device: object = None, **flags: bool) -> Any:
    if not members.is_cuda(device):
        return _Generic(device, **flags)
    event = _Generic.__new__(cls, "cpu", **flags)
    setattr(event, _ATTRIBUTE, _State(flags))
    return event


def _open(job: Job, original: Function, cls: Any, device: object, handle: bytes) -> Any:
    job.demand("it shares a CUDA event with another process")
    indices.check(job, device)
    event = cls()
    real = _Real.from_ipc_handle(job.granted, handle)
    state = _State({"interprocess": True}, time.perf_counter(), real, job.granted, is_shared=True)
    setattr(event, _ATTRIBUTE, state)
    return event


def _state_of(event: Any) -> _State:
    if not hasattr(event, _ATTRIBUTE):
        raise TypeError(f"expected a CUDA event, but got {type(event).__name__}")
    state: _State = getattr(event, _ATTRIBUTE)
    return state


def _pending(job: Job, event: Any) -> Any:
    """The real event, if it is on the job's current GPU and so may not have completed."""
    state = _state_of(event)
    return state.real if state.is_shared or state.gpu is job.gpu else None


def _record(job: Job, event: Any, stream: Any = None) -> None:
    job.need()
    state, target = _state_of(event), streams.real(job, stream)
    if state.is_shared and job.borrowed:
        mirrors.sync_all()  # what the CPU has written is work before the event
        target = streams.real_default(job.borrowed)
    elif state.gpu is not job.gpu and not state.is_shared:
        state.real, state.gpu = _Real(**state.flags) if job.gpu else None, job.gpu
    if target is not None:
        state.real.record(target)
    state.recorded_at = time.perf_counter()


def _wait(job: Job, event: Any, stream: Any = None) -> None:
    if job.stands_in:
        _synchronize(job, event)
    elif (real := _pending(job, event)) is not None:
        real.wait(streams.real(job, stream))


def _query(job: Job, event: Any) -> bool:
    real = _pending(job, event)
    return real is None or bool(real.query())


def _synchronize(job: Job, event: Any) -> None:
    if (real := _pending(job, event)) is not None:
        real.synchronize()


def _elapsed_time(job: Job, event: Any, end_event: Any) -> float:
    start, end = _state_of(event), _state_of(end_event)
    if not (start.flags.get("enable_timing") and end.flags.get("enable_timing")):
        raise _Misuse("Both events must be created with argument 'enable_timing=True'.")
    if start.recorded_at is None or end.recorded_at is None:
        raise _Misuse("Both events must be recorded before calculating elapsed time.")
    if start.gpu is not None and start.gpu is end.gpu:
        return float(start.real.elapsed_time(end.real))
    began, ended = _host_time(job, event), _host_time(job, end_event)
    return (ended - began) * 1000


def _host_time(job: Job, event: Any) -> float:
    """When the event completed, by the host's clock. Earlier work may have delayed it."""
    recorded_at = _state_of(event).recorded_at or 0.0
    if (real := _pending(job, event)) is None:
        return recorded_at
    now = _Real(enable_timing=True)
    real.synchronize()
    now.record(streams.real_default(job.borrowed) if job.borrowed else streams.real(job))
    now.synchronize()
    return max(recorded_at, time.perf_counter() - float(real.elapsed_time(now)) / 1000)


def _hand_out(job: Job, event: Any) -> Any:
    """Returns a real event for other code. The job stays on its GPU to keep the event valid."""
    job.demand("it hands a CUDA event to other code", own_kernels=False)
    state, gpu = _state_of(event), job.granted
    if gpu and state.gpu != gpu:
        with torch.cuda.device(gpu):
            state.real = _Real(**state.flags)
            state.real.record(streams.real_default(gpu))
    state.gpu, state.is_shared = gpu, True
    return state.real


def _handle(job: Job, event: Any) -> int:
    return 0 if _state_of(event).recorded_at is None else int(_hand_out(job, event).cuda_event)


def _ipc_handle(job: Job, event: Any) -> Any:
    if not isinstance(event, _Real):
        return _Generic.ipc_handle(event)  # which PyTorch has not implemented
    job.demand("it shares a CUDA event with another process")
    return _hand_out(job, event).ipc_handle()


def _device(job: Job, event: Any) -> torch.device | None:
    if _state_of(event).recorded_at is not None:
        return torch.device("cuda", job.shown_index)
    return None if isinstance(event, _Real) else torch.device("cuda")


def _describe(job: Job, event: Any) -> str:
    """PyTorch's own repr() would ask for the handle, which makes the job wait for a GPU."""
    is_recorded = _state_of(event).recorded_at is not None
    if isinstance(event, _Real):
        return f"<torch.cuda.Event {hex(id(event)) if is_recorded else 'uninitialized'}>"
    index, event_id = (job.shown_index, id(event)) if is_recorded else (-1, 0)
    return f"torch.Event device_type=cuda, device_index={index}, event_flag=0, event_id={event_id}"


_MEMBERS = members.Members(
    methods={
        "__repr__": _describe,
        "elapsed_time": _elapsed_time,
        "ipc_handle": _ipc_handle,
        "query": _query,
        "record": _record,
        "synchronize": _synchronize,
        "wait": _wait,
    },
    properties={"cuda_event": _handle, "device": _device, "event_id": _handle},
)
