"""Carries every tensor that the program believes to be on "cuda" across, or else none."""

import torch

from .._pytorch import followers, placement, vacating
from .._pytorch.device import CPU, Device
from . import loans, marks
from .census import Census


def onto(gpu: torch.device, census: Census) -> None:
    tensors = [tensor for tensor in census.tensors if marks.has(tensor)]
    torch.clear_autocast_cache()
    try:
        with placement.moving(Device(gpu)) as move:
            loans.hand_over(move)
            move.carry(tensors)
            move.carry(tensor for tensor in census.tensors if tensor.is_cuda)  # on an earlier GPU
            for module in census.recurrent:
                module.flatten_parameters()  # for cuDNN, as Module.to() does
    except BaseException:
        marks.add(tensors)  # they have new storages
        torch.cuda.empty_cache()
        raise
    finally:
        loans.forget()
    followers.discard_all(tensors)


def off(gpu: torch.device, census: Census) -> None:
    """Raises StuckError if anything but the context would stay behind."""
    vacating.check_addresses_are_free_to_change(gpu)
    torch.cuda.synchronize(gpu)
    vacating.drop_library_memory(gpu)
    try:
        with placement.moving(CPU) as move:
            move.carry(tensor for tensor in census.tensors if tensor.device == gpu)
            vacating.check_nothing_is_left(gpu)
    except BaseException:
        for module in census.recurrent:
            module.flatten_parameters()
        raise
    finally:
        torch.cuda.empty_cache()
    marks.add(move.moved)
