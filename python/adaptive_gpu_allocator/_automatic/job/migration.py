"""Moves every tensor that the program believes to be on "cuda". If one fails, none moves."""

import ctypes
from collections.abc import Callable

import torch

from ..._pytorch import internals, placement, tracked, vacating
from ..._pytorch.device import CPU, Device
from ..core import device_tags, mirrors
from .heap_scan import LiveTensors, scan_all

_CUDA = 1  # c10::DeviceType
# Autograd graphs move too, except for one kind of node in older versions of PyTorch.
_HOLDERS = "a library or other C++ code"
if not internals.WRAPPED_NODE.exists():
    _HOLDERS += ", or by a write to a view that awaits backward()"


def onto(gpu: torch.device, found: LiveTensors) -> None:
    tensors = [tensor for tensor in found.tensors if device_tags.has(tensor)]
    torch.clear_autocast_cache()
    try:
        with placement.moving(Device(gpu)) as move:
            mirrors.give_to(move)
            move.carry(tensors)
            if device_tags.bytes_in_use():
                tensors += _late_aliases(device_tags.has)
                move.carry(tensors)
            for module in found.recurrent:
                module.flatten_parameters()  # for cuDNN, as Module.to() does
    except BaseException:
        device_tags.add(tensors)  # they have new storages
        torch.cuda.empty_cache()
        raise
    finally:
        mirrors.forget()
    tracked.discard_all(tensors)


def off(gpu: torch.device, found: LiveTensors) -> None:
    """Raises StuckError if anything but the context would stay behind."""
    vacating.check_addresses_are_free_to_change(gpu)
    torch.cuda.synchronize(gpu)
    vacating.drop_library_memory(gpu)
    try:
        with placement.moving(CPU) as move:
            move.carry(tensor for tensor in found.tensors if tensor.device == gpu)
            if torch.cuda.memory_allocated(gpu):
                move.carry(_late_aliases(lambda tensor: tensor.device == gpu))
            vacating.check_nothing_is_left(gpu, _HOLDERS)
    except BaseException:
        for module in found.recurrent:
            module.flatten_parameters()
        raise
    finally:
        torch.cuda.empty_cache()
    device_tags.add(move.moved)
    _announce_next_use_of_cuda()


def _late_aliases(is_left: Callable[[torch.Tensor], bool]) -> list[torch.Tensor]:
    """Another thread may have made an alias meanwhile, by a call that no mode sees."""
    return list(filter(is_left, scan_all().tensors))


def _announce_next_use_of_cuda() -> None:
    """Has PyTorch call internals.LAZY_INIT again before it would use the GPU that was left."""
    internals.REQUIRE_DEVICE_INIT.get()(ctypes.c_int8(_CUDA), ctypes.c_bool(True))
