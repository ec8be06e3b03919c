"""CPU tensors that alias device memory.

Device addresses fault on the CPU. Launching the driver's `aga_sim_borrow` kernel waits for the
stream and says where their bytes are. It is an ordinary launch through the runtime, so whatever
stands between the runtime and the driver sees every op. The context then counts as busy until the
bytes are given back, and whoever waits for that may be holding back new calls. So nothing may call
CUDA in between, not even the garbage collector.
"""

import contextlib
import ctypes
import functools
import gc
from collections.abc import Iterator, Sequence
from typing import Any

import torch

PTX = b"""
.version 7.0
.target sm_52
.address_size 64
.visible .entry aga_sim_borrow(.param .u64 ranges, .param .u64 count, .param .u64 lease) { ret; }
"""
CPU = torch.device("cpu")
CudaError = getattr(torch, "AcceleratorError", RuntimeError)  # new in PyTorch 2.8


class Dim3(ctypes.Structure):
    _fields_ = (("x", ctypes.c_uint), ("y", ctypes.c_uint), ("z", ctypes.c_uint))


class LeaseHandle(ctypes.Structure):
    _fields_ = (("end", ctypes.PYFUNCTYPE(None, ctypes.c_void_p)), ("lease", ctypes.c_void_p))


ONE = Dim3(1, 1, 1)

runtime = ctypes.CDLL(f"libcudart.so.{str(torch.version.cuda).partition('.')[0]}")
runtime.cudaGetErrorString.restype = ctypes.c_char_p


def _check(result: int) -> None:
    if result != 0:
        runtime.cudaGetLastError()
        raise CudaError(f"CUDA error: {runtime.cudaGetErrorString(result).decode()}")


@functools.cache
def _borrow_kernel() -> ctypes.c_void_p:
    library, kernel = ctypes.c_void_p(), ctypes.c_void_p()
    _check(runtime.cudaLibraryLoadData(ctypes.byref(library), PTX, None, None, 0, None, None, 0))
    _check(runtime.cudaLibraryGetKernel(ctypes.byref(kernel), library, b"aga_sim_borrow"))
    return kernel


def _borrow(device: int, sizes: dict[int, int], lease_handle: LeaseHandle) -> list[int]:
    """Takes the size at each device address, and returns the host addresses in that order."""
    ranges = (ctypes.c_uint64 * (2 * len(sizes)))(*[n for pair in sizes.items() for n in pair])
    words = (ctypes.c_uint64 * 3)(
        ctypes.addressof(ranges), len(sizes), ctypes.addressof(lease_handle)
    )
    first = ctypes.addressof(words)
    arguments = (ctypes.c_void_p * 3)(first, first + 8, first + 16)
    previous = torch._C._cuda_exchangeDevice(device)
    try:
        stream = ctypes.c_void_p(torch._C._cuda_getCurrentRawStream(device))
        shared = ctypes.c_size_t(0)
        _check(runtime.cudaLaunchKernel(_borrow_kernel(), ONE, ONE, arguments, shared, stream))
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


def _aliases(
    device: int, tensors: Sequence[torch.Tensor], lease_handle: LeaseHandle
) -> list[torch.Tensor]:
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
        for (address, size), host in zip(
            sizes.items(), _borrow(device, sizes, lease_handle), strict=True
        )
    }
    return [_view(t, storages.get(address)) for t, address in zip(tensors, addresses, strict=True)]


@contextlib.contextmanager
def aliases(device: int, tensors: Sequence[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
    """Their bytes may be touched only within the block."""
    lease_handle = LeaseHandle()
    collecting = gc.isenabled()
    try:
        if collecting:  # else another thread's op may be about to turn it on again
            gc.disable()
        yield _aliases(device, tensors, lease_handle)
    finally:
        if lease_handle.lease:
            lease_handle.end(lease_handle.lease)
        if collecting:
            gc.enable()


def own_bytes(tensor: torch.Tensor) -> torch.Tensor:
    """Copies a tensor that may be an alias. An alias's storage cannot be resized."""
    if tensor.is_cuda or (tensor.layout == torch.strided and tensor.untyped_storage().resizable()):
        return tensor
    return tensor.clone()


def store(device: int, pairs: Sequence[tuple[torch.Tensor, torch.Tensor]]) -> None:
    """Writes each CPU tensor into the device tensor that comes before it."""
    if pairs:
        with aliases(device, [target for target, _ in pairs]) as targets:
            for alias, (_, source) in zip(targets, pairs, strict=True):
                alias.copy_(source)
