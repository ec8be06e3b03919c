"""The calls of torch.cuda and torch.accelerator that wait for a GPU."""

import inspect
from typing import Any

from ..._pytorch import internals
from ..._pytorch.patching import Function, Patches
from ..job.job import Job
from . import captures, indices
from .cuda_names import Name


def install(patches: Patches, job: Job, each: Name) -> None:
    wait, reason = _WAYS_TO_WAIT.get(each.name, _wait), f"it calls {each.path}()"
    if not isinstance(each.value, type):
        if callable(each.value):
            patches.wrap(each.module, each.name, wait, job, reason)
    # The types that have neither method, such as FloatTensor, wait when they start CUDA.
    elif each.value.__module__ == each.module.__name__ and not issubclass(each.value, Exception):
        for method in [name for name in ("__new__", "__init__") if name in vars(each.value)][:1]:
            patches.wrap(each.value, method, wait, job, reason)


def _wait(job: Job, reason: str, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """The default. The call may use raw handles and indices, so the job shows its true index."""
    job.demand(reason)
    return _call_on_granted_gpu(job, original, *args, **kwargs)


def _call_on_granted_gpu(job: Job, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Replaces the call's `device` argument, at any position, with the granted GPU."""
    indices.select(job)
    try:
        call = inspect.signature(original).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return original(*args, **kwargs)
    if "device" not in call.signature.parameters:
        return original(*args, **kwargs)
    indices.check(job, call.arguments.get("device"))
    call.arguments["device"] = job.granted
    return original(*call.args, **call.kwargs)


def _wait_to_move(job: Job, reason: str, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    job.demand_move(reason)
    return _call_on_granted_gpu(job, original, *args, **kwargs)


def _wait_to_capture(job: Job, reason: str, original: Function, /, *args: Any, **kw: Any) -> Any:
    job.demand_move(reason)
    with captures.on_gpu(job):
        return _call_on_granted_gpu(job, original, *args, **kw)


def _wait_for_setting(job: Job, reason: str, original: Function, /, *args: Any, **kw: Any) -> Any:
    """A job with no GPUs has nothing to set."""
    if not job.has_gpus:
        return None
    job.demand(reason, own_kernels=False)
    return _call_on_granted_gpu(job, original, *args, **kw)


def _set_sync_debug_mode(job: Job, reason: str, original: Function, debug_mode: object) -> None:
    if debug_mode not in (0, "default"):
        _wait_for_setting(job, reason, original, debug_mode)
    elif job.granted:
        original(debug_mode)


def _wait_unless_on_gpu(job: Job, reason: str, original: Function, /, *args: Any, **kw: Any) -> Any:
    """For calls that only read the allocator's state. AGA makes them too, to leave a GPU."""
    if job.has_gpus and not job.gpu:
        job.demand(reason, own_kernels=False)
    return original(*args, **kw)


def _wait_at_first_need(job: Job, reason: str, original: Function, /, *args: Any, **kw: Any) -> Any:
    """For calls that must come before CUDA is initialised, and so cannot wait now."""
    job.stay(reason, own_kernels=True)
    return original(*args, **kw)


_WAYS_TO_WAIT: dict[str, Function] = {
    "CUDAGraph": _wait_to_move,
    "Graph": _wait_to_move,
    internals.DUMP_SNAPSHOT.name: _wait_unless_on_gpu,
    internals.RECORD_MEMORY_HISTORY.name: _wait_for_setting,
    internals.CUDA_SLEEP.name: _wait_for_setting,
    internals.SNAPSHOT.name: _wait_unless_on_gpu,
    "change_current_allocator": _wait_at_first_need,
    "graph": _wait_to_move,
    "make_graphed_callables": _wait_to_capture,
    "memory_snapshot": _wait_unless_on_gpu,
    "set_per_process_memory_fraction": _wait_for_setting,
    "set_sync_debug_mode": _set_sync_debug_mode,
}
