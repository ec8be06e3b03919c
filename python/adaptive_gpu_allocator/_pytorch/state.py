"""Finds the tensors of models, optimizers and schedulers."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from . import internals

# Optimizers read these as numbers, and so keep them on the CPU unless their kernels read them.
_COUNTERS = ("step", "mu_product")


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (list, tuple, Mapping)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)


def of_models(models: Iterable[Module]) -> Iterator[Tensor]:
    for model in models:
        yield from model.parameters()
        yield from model.buffers()


def parameters_of(optimizers: Iterable[Optimizer]) -> Iterator[Tensor]:
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            yield from group["params"]


def of_optimizers(optimizers: Iterable[Optimizer]) -> Iterator[tuple[Tensor, Tensor]]:
    """Pairs each parameter with each tensor that belongs on the same device.

    A learning rate is not among them: it works wherever the program put it.
    """
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            counts_on_device = _counts_on_device(optimizer, group)
            for parameter in group["params"]:
                for key, value in optimizer.state.get(parameter, {}).items():
                    if counts_on_device or key not in _COUNTERS:
                        yield from ((parameter, tensor) for tensor in tensors_in(value))


def _counts_on_device(optimizer: Optimizer, group: dict[str, Any]) -> bool:
    in_kernels = group.get("fused") or group.get("capturable")
    return bool(in_kernels) or isinstance(optimizer, torch.optim.ASGD)


def of_schedulers(schedulers: Iterable[object]) -> Iterator[Tensor]:
    """Single numbers are left out, since they are copies of a learning rate or mix with one."""
    for scheduler in schedulers:
        yield from (tensor for tensor in tensors_in(vars(scheduler)) if tensor.numel() > 1)


def gradients_of(tensors: Iterable[Tensor]) -> list[Tensor]:
    with internals.DisableTorchFunction():
        return [tensor.grad for tensor in tensors if tensor.is_leaf and tensor.grad is not None]


def on_device(device: torch.device, tensors: Iterable[Tensor]) -> list[Tensor]:
    with internals.DisableTorchFunction():
        return [tensor for tensor in tensors if tensor.device == device]


def size_of(tensors: Iterable[Tensor]) -> int:
    distinct = {id(tensor): tensor for tensor in tensors}
    with internals.DisableTorchFunction():
        return sum(tensor.numel() * tensor.element_size() for tensor in distinct.values())
