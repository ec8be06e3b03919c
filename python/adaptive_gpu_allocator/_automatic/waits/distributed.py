"""torch.distributed in a job that has one GPU for all its ranks."""

import inspect
from typing import Any

import torch

from ... import _ranks
from ..._pytorch.patching import Function, Patches
from ..job.job import Job

_REASON = "it uses torch.distributed"


def install(patches: Patches, job: Job) -> None:
    if torch.distributed.is_available():
        for module in (torch.distributed, torch.distributed.distributed_c10d):
            patches.wrap(module, "init_process_group", _init_process_group, job)
        patches.wrap(torch.nn.parallel.DistributedDataParallel, "__init__", _new_wrapper, job)


def _init_process_group(job: Job, original: Function, *args: Any, **kwargs: Any) -> Any:
    """A group on Gloo may never want a GPU. NCCL takes one for each rank without asking PyTorch."""
    backend = args[0] if args else kwargs.get("backend")
    has_nccl = job.can_get_gpu and (backend is None or "nccl" in backend.lower())
    ranks = _ranks.local_count()
    if has_nccl and ranks > 1:
        raise SystemExit(f"aga: {ranks} ranks need a GPU each; {_ranks.remedy(ranks)}")
    job.names_other_gpus |= ranks > 1
    if has_nccl or (job.stands_in and job.has_gpus):
        job.demand_move(_REASON)  # a later move would cut a wrapper's C++ hooks
    else:
        job.stay(_REASON, own_kernels=True)
    if job.gpu and kwargs.get("device_id") is not None:
        kwargs["device_id"] = job.gpu
    return original(*args, **kwargs)


def _new_wrapper(job: Job, original: Function, /, *args: Any, **kwargs: Any) -> None:
    """It sends inputs to `device_ids` out of any mode's sight."""
    call = inspect.signature(original).bind(*args, **kwargs)
    if call.arguments.get("device_ids"):
        call.arguments["device_ids"] = [job.gpu] if job.gpu else None
        call.arguments["output_device"] = job.gpu
    original(*call.args, **call.kwargs)
