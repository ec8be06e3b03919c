"""Empties a GPU of everything but the process's context."""

import gc
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from . import internals, placement, state, tracked
from .device import CPU, Device
from .moving import Move, is_wrapper
from .placement import Allocator

_DEFAULT_POOL = (0, 0)
# vacate() does not move autograd graphs.
_HOLDERS = (
    "a library, or by a result that awaits backward(); "
    "delete such results, or compute them under torch.no_grad()"
)


class StuckError(Exception):
    """Some memory cannot be freed. Everything is back on the GPU."""


def is_out_of_memory(error: BaseException) -> bool:
    """A context that finds no room raises no OutOfMemoryError."""
    return isinstance(error, RuntimeError) and "out of memory" in str(error)


def vacate(gpu: Device, allocators: list[Allocator]) -> None:
    """Moves every tensor to the CPU and tracks it. If one cannot move, none does."""
    device = torch.device(gpu)
    check_addresses_are_free_to_change(device)
    # With no memory there may be no context either, and no room to make one.
    if torch.cuda.memory_reserved(device):
        torch.cuda.synchronize(device)
    try:
        with placement.moving(CPU) as move:
            for allocator in allocators:
                placement.place(allocator, move, changes_device=True)
            _move_the_rest(device, move)
    except StuckError:
        for allocator in allocators:
            allocator._move_models_to_device(gpu)
        raise
    finally:
        torch.cuda.empty_cache()
    tracked.add_all(move.moved)
    tracked.add_all(placement.tensors_of(*allocators))


def check_addresses_are_free_to_change(gpu: torch.device) -> None:
    """A CUDA graph, which has a pool of its own, would replay on memory that has moved away."""
    if torch.cuda.get_allocator_backend() == "native" and any(
        segment["device"] == gpu.index and tuple(segment["segment_pool_id"]) != _DEFAULT_POOL
        for segment in torch.cuda.memory_snapshot()
    ):
        raise StuckError("a CUDA graph or memory pool relies on its addresses; delete it first")


def _move_the_rest(gpu: torch.device, move: Move) -> None:
    drop_library_memory(gpu)
    _carry(gpu, move, tracked.living())
    # A search of all objects takes a tenth of a second, but the last loss is among the young.
    if torch.cuda.memory_allocated(gpu):
        _carry(gpu, move, gc.get_objects(0) + gc.get_objects(1))
    if torch.cuda.memory_allocated(gpu):
        _carry(gpu, move, gc.get_objects())
    check_nothing_is_left(gpu, _HOLDERS)


def check_nothing_is_left(gpu: torch.device, holders: str) -> None:
    """`holders` tells the user what may hold memory that the caller could not move."""
    if torch.cuda.memory_allocated(gpu):
        gc.collect()  # a cycle of garbage may hold an autograd graph
    if left := torch.cuda.memory_allocated(gpu):
        raise StuckError(f"{left:,} bytes are held by {holders}")


def drop_library_memory(gpu: torch.device) -> None:
    internals.clear_cublas_workspaces()
    internals.clear_cufft_plans(gpu.index)
    torch.clear_autocast_cache()


def _carry(gpu: torch.device, move: Move, objects: Iterable[Any]) -> None:
    try:
        move.carry(state.on_device(gpu, filter(is_real, tensors_among(objects))))
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise StuckError(f"a tensor cannot be moved: {reason}") from error


def tensors_among(objects: Iterable[Any]) -> list[Tensor]:
    """Takes what the garbage collector has listed."""
    # isinstance() would wake lazy modules and proxies, by asking them for their class.
    tensors = [each for each in objects if issubclass(type(each), Tensor)]
    # Before PyTorch 2.10, a tensor that only C++ holds could be freed while this list has it.
    if torch.__version__ < "2.10":
        for tensor in tensors:
            internals.fix_weakref(tensor)
    return tensors


def is_real(tensor: Tensor) -> bool:
    """torch.compile() leaves fake tensors about, which name a device but have no memory."""
    return type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__ or is_wrapper(tensor)
