"""Moves what an allocator was given, through the method that its subclasses may override."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import torch
from torch import Tensor

from . import state
from .device import Device
from .moving import Move


class Allocator(Protocol):
    models: list[torch.nn.Module]
    optimizers: list[torch.optim.Optimizer]
    schedulers: list[Any]

    def _move_models_to_device(self, device: Device) -> None: ...


_under_way: list[Move] = []


@contextlib.contextmanager
def moving(device: Device) -> Iterator[Move]:
    """A move that is undone if it fails."""
    move = Move(device)
    _under_way.append(move)
    try:
        yield move
    except BaseException:
        move.undo()
        raise
    finally:
        _under_way.pop()


def tensors_of(*allocators: Allocator) -> list[Tensor]:
    tensors: list[Tensor] = []
    for allocator in allocators:
        tensors += state.of_models(allocator.models)
        tensors += state.parameters_of(allocator.optimizers)
        tensors += (tensor for _, tensor in state.of_optimizers(allocator.optimizers))
        tensors += state.of_schedulers(allocator.schedulers)
    return tensors + state.gradients_of(tensors)


def excluding(tensors: Iterable[Tensor], others: Iterable[Tensor]) -> list[Tensor]:
    excluded = {id(tensor) for tensor in others}
    return [tensor for tensor in tensors if id(tensor) not in excluded]


def place(allocator: Allocator, move: Move, changes_device: bool) -> None:
    """Runs even if the device is unchanged, since the program may have added a model."""
    in_models = list(state.of_models(allocator.models))
    if changes_device or len(state.on_device(move.device, in_models)) < len(in_models):
        allocator._move_models_to_device(Device(move.device))
    move.carry(excluding(state.parameters_of(allocator.optimizers), in_models))
    # An override may have left parameters behind, and their state belongs with them.
    pairs = list(state.of_optimizers(allocator.optimizers))
    arrived = {id(each) for each in state.on_device(move.device, (pair[0] for pair in pairs))}
    move.carry(tensor for parameter, tensor in pairs if id(parameter) in arrived)
    move.carry(state.of_schedulers(allocator.schedulers))


def move_models(models: list[torch.nn.Module], device: torch.device) -> None:
    """Joins any move under way, so that storages shared with its tensors stay shared."""
    joins = _under_way and _under_way[-1].device == device
    (_under_way[-1] if joins else Move(device)).carry(state.of_models(models))
    for model in models:
        for module in model.modules():
            if isinstance(module, torch.nn.RNNBase):
                module.flatten_parameters()  # for cuDNN, as Module.to() does
