"""torch.distributed in a job that has one GPU for all its ranks."""

import inspect
import os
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
    if os.environ.get("WORLD_SIZE", "1") != "1":  # the other ranks may expect NCCL at any time
        job.stay(_REASON)


def _init_process_group(job: Job, original: Function, *args: Any, **kwargs: Any) -> Any:
    """A group on Gloo may never want a GPU. NCCL takes one for each rank without asking PyTorch."""
    call = inspect.signature(original).bind(*args, **kwargs)
    backend = call.arguments.get("backend")
    has_nccl = job.can_get_gpu and (backend is None or "nccl" in backend.lower())
    ranks = _ranks.local_count()
    if has_nccl and ranks > 1:
        raise SystemExit(f"aga: {ranks} ranks need a GPU each; {_ranks.remedy(ranks)}")
    job.names_other_gpus |= ranks > 1
    if has_nccl or (job.stands_in and job.has_gpus):
        job.demand_move(_REASON)
    else:
        job.stay(_REASON, own_kernels=True)
    if has_nccl and job.borrowed and call.arguments.get("world_size", 1) <= 1:
        call.arguments["backend"] = "cpu:gloo,cuda:nccl"  # for the tensors that are yet to move
    if job.granted and call.arguments.get("device_id") is not None:
        call.arguments["device_id"] = job.granted
    return original(*call.args, **call.kwargs)


def _new_wrapper(job: Job, original: Function, /, *args: Any, **kwargs: Any) -> None:
    """DistributedDataParallel sends inputs to `device_ids` unseen by any mode."""
    if job.borrowed:
        job.demand_move(_REASON)
    if job.borrowed:
        job.host_wrappers.add(args[0])
    call = inspect.signature(original).bind(*args, **kwargs)
    if call.arguments.get("device_ids"):
        call.arguments["device_ids"] = [job.gpu] if job.gpu else None
        call.arguments["output_device"] = job.gpu
    original(*call.args, **call.kwargs)
