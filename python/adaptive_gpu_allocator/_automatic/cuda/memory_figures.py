"""Memory statistics and NVML's readings, for a job that moves between devices."""

import os
from collections import OrderedDict
from typing import Any

import torch

from ..._pytorch import internals
from ..._pytorch.patching import Function
from ..core import device_tags
from ..job.job import Job
from . import indices

Stats = dict[str, Any]

_BYTES = ("active_bytes", "allocated_bytes", "requested_bytes", "reserved_bytes")
_OTHERS = ("active", "allocation", "inactive_split", "inactive_split_bytes", "segment")
_POOLS = ("all", "large_pool", "small_pool")
_COUNTERS = ("alloc_retries", "device_alloc", "device_free", "ooms", "sync_all_streams")
_NOT_IN_ACCELERATOR = ("num_oom_rejections", "reserved_bytes_by_private_pools")


def nested_stats(job: Job, original: Function, device: object = None) -> Stats:
    """A peak covers every device that the job has been on since the last reset."""
    _check(job, device)
    gpu = job.gpu
    stats: Stats = internals.cuda_memory_stats(gpu.index) if gpu else _stand_in_stats(job)
    if job.has_stood_in:
        earlier = [internals.cuda_memory_stats(ordinal) for ordinal in _used_gpus(job)]
        for name in _BYTES:
            peaks = [each[name]["all"]["peak"] for each in (stats, *earlier)]
            stats[name]["all"]["peak"] = max(device_tags.peak_bytes(), *peaks)
    return stats


def accelerator_stats(job: Job, original: Function, device: Any = None) -> Stats:
    stats = torch.cuda.memory_stats(device).items()
    return OrderedDict(each for each in stats if not each[0].startswith(_NOT_IN_ACCELERATOR))


def reset_peaks(job: Job, original: Function, device: object = None) -> None:
    _check(job, device)
    device_tags.reset_peak()
    for ordinal in _used_gpus(job):
        internals.cuda_reset_peak_stats(ordinal)


def reset_totals(job: Job, original: Function, device: object = None) -> None:
    _check(job, device)
    for ordinal in _used_gpus(job):
        internals.cuda_reset_total_stats(ordinal)


def free_and_total(job: Job, original: Function, device: object = None) -> tuple[int, int]:
    """Gives the GPU's total even on the stand-in, because programs size their batches by it."""
    indices.check(job, device)
    total: int = torch.cuda.get_device_properties(0).total_memory
    if gpu := indices.select(job):
        return tuple(internals.cuda_memory_info(gpu.index))
    return max(0, total - device_tags.bytes_in_use()), total


def _check(job: Job, device: object) -> None:
    indices.check(job, device, RuntimeError, "Invalid device argument")


def _used_gpus(job: Job) -> list[int]:
    """A context stays on each GPU that the job has left."""
    if not (job.has_gpus and torch.cuda.is_initialized()):
        return []
    return list(filter(internals.cuda_has_context, range(internals.cuda_device_count())))


def _stand_in_stats(job: Job) -> Stats:
    has_allocator = job.has_gpus and torch.cuda.is_initialized()
    stats = internals.cuda_memory_stats(0) if has_allocator else _empty_stats()
    used, peak = device_tags.bytes_in_use(), device_tags.peak_bytes()
    for name in _BYTES:
        for pool in ("all", "large_pool"):
            stats[name][pool].update(current=used, peak=peak, allocated=peak, freed=peak - used)
    return stats


def _empty_stats() -> Stats:
    def zeros() -> Stats:
        return dict.fromkeys(("allocated", "current", "freed", "peak"), 0)

    return {
        **{name: {pool: zeros() for pool in _POOLS} for name in (*_BYTES, *_OTHERS)},
        **{f"num_{name}": 0 for name in _COUNTERS},
        "max_split_size": -1,
        "oversize_allocations": zeros(),
        "oversize_segments": zeros(),
    }


# NVML on the stand-in. Other jobs are using the real GPUs, so these describe an idle one.


def idle_reading(job: Job, original: Function) -> int:
    if job.has_gpus:
        original(0)  # which fails without pynvml, or if the card has no such sensor
    return 0


def clock_rate(job: Job, original: Function) -> int:
    """Programs divide by it, so it must not be 0."""
    return original(0) if job.has_gpus else 1


def memory_used(job: Job, original: Function) -> int:
    return idle_reading(job, original) + device_tags.bytes_in_use()


def processes(job: Job, original: Function) -> str:
    megabytes = device_tags.bytes_in_use() / (1 << 20)
    return f"GPU:0\nprocess {os.getpid():>10d} uses {megabytes:>12.3f} MB GPU memory"
