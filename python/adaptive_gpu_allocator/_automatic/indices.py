"""The program has one GPU, so any other index fails as it does on a machine with one."""

import torch
from torch.cuda._utils import _get_device_index

from .job import Job

_CudaError: type[Exception] = getattr(torch, "AcceleratorError", RuntimeError)


def check(
    job: Job,
    device: object,
    error: type[Exception] = _CudaError,
    message: str = "CUDA error: invalid device ordinal",
) -> None:
    """The true index is good too: PyTorch's C++ passes that on, and so does AGA."""
    index = _get_device_index(device, optional=True)
    if index > 0 and not (job.granted and index == job.granted.index):
        raise error(message)


def select(job: Job) -> torch.device | None:
    """Returns the GPU that the job is on. Each thread begins with device 0 as its current one."""
    gpu = job.gpu
    if gpu:
        torch._C._cuda_setDevice(gpu.index)
    return gpu
