"""CPU tensors that alias device memory.

Device addresses fault on the CPU. Launching the driver's `aga_sim_locate` kernel waits for the
stream and says where their bytes are. It is an ordinary launch through the runtime, so whatever
stands between the runtime and the driver sees every op.
"""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import torch

PTX = b"""
.version 7.0
.target sm_52
.address_size 64
.visible .entry aga_sim_locate(.param .u64 ranges, .param .u64 count) { ret; }
"""
CPU = torch.device("cpu")


class Dim3(ctypes.Structure):
    _fields_ = (("x", ctypes.c_uint), ("y", ctypes.c_uint), ("z", ctypes.c_uint))


ONE = Dim3(1, 1, 1)

runtime = ctypes.CDLL("libcudart.so.13")
runtime.cudaGetErrorString.restype = ctypes.c_char_p


def _check(result: int) -> None:
    if result != 0:
        runtime.cudaGetLastError()
        raise torch.AcceleratorError(f"CUDA error: {runtime.cudaGetErrorString(result).decode()}")


@functools.cache
def _locate_kernel() -> ctypes.c_void_p:
    library, kernel = ctypes.c_void_p(), ctypes.c_void_p()
    _check(runtime.cudaLibraryLoadData(ctypes.byref(library), PTX, None, None, 0, None, None, 0))
    _check(runtime.cudaLibraryGetKernel(ctypes.byref(kernel), library, b"aga_sim_locate"))
    return kernel


def _locate(device: int, sizes: dict[int, int]) -> list[int]:
    """Takes the size at each device address, and returns the host addresses in that order."""
    ranges = (ctypes.c_uint64 * (2 * len(sizes)))(*[n for pair in sizes.items() for n in pair])
    words = (ctypes.c_uint64 * 2)(ctypes.addressof(ranges), len(sizes))
    arguments = (ctypes.c_void_p * 2)(ctypes.addressof(words), ctypes.addressof(words) + 8)
    previous = torch._C._cuda_exchangeDevice(device)
    try:
        stream = ctypes.c_void_p(torch._C._cuda_getCurrentRawStream(device))
        shared = ctypes.c_size_t(0)
        _check(runtime.cudaLaunchKernel(_locate_kernel(), ONE, ONE, arguments, shared, stream))
    finally:
        torch._C._cuda_maybeExchangeDevice(previous)
    return ranges[::2]


def _view(tensor: torch.Tensor, storage: torch.UntypedStorage | None) -> torch.Tensor:
    if tensor.numel() == 0:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=CPU)
    if storage is None:
        raise RuntimeError("The tensor has elements, but its storage has been freed")
    alias = torch.empty(0, dtype=tensor.dtype, device=CPU)
    alias.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
    torch._C._set_conj(alias, tensor.is_conj())
    torch._C._set_neg(alias, tensor.is_neg())
    return alias


def aliases(device: int, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """One launch. Tensors that share a storage get aliases that do, so overlap checks work."""
    addresses = []
    sizes: dict[int, int] = {}
    for tensor in tensors:
        storage = tensor.untyped_storage()
        address, size = storage.data_ptr(), storage.nbytes()
        addresses.append(address)
        if size > sizes.get(address, 0):
            sizes[address] = size
    storages: dict[int, Any] = {
        address: torch._C._construct_storage_from_data_pointer(host, CPU, size)
        for (address, size), host in zip(sizes.items(), _locate(device, sizes), strict=True)
    }
    return [_view(t, storages.get(address)) for t, address in zip(tensors, addresses, strict=True)]


def store(device: int, pairs: Sequence[tuple[torch.Tensor, torch.Tensor]]) -> None:
    """Writes each CPU tensor into the device tensor that comes before it."""
    if pairs:
        targets = aliases(device, [target for target, _ in pairs])
        for alias, (_, source) in zip(targets, pairs, strict=True):
            alias.copy_(source)
