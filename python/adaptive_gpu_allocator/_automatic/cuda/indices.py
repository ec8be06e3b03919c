"""The program has one GPU, so any other index fails as it does on a machine with one."""

import torch

from ... import _ranks
from ..._pytorch import internals
from ..job.job import Job

_CudaError: type[Exception] = getattr(torch, "AcceleratorError", RuntimeError)


def check(
    job: Job,
    device: object,
    error: type[Exception] = _CudaError,
    message: str = "CUDA error: invalid device ordinal",
) -> None:
    """The true index is good too, since PyTorch's C++ passes that on. So is a rank's own."""
    index = internals.device_index_of(device, optional=True)
    is_granted = job.granted is not None and index == job.granted.index
    if index > 0 and not is_granted and index >= _ranks.local_count():
        raise error(message)


def select(job: Job) -> torch.device | None:
    """Returns the GPU that the job is on. Each thread begins with device 0 as its current one."""
    gpu = job.gpu
    if gpu:
        internals.cuda_set_device(gpu.index)
    return gpu
