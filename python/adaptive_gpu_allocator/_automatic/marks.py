"""Tells the CPU tensors that stand in for GPU tensors from those that the program put on the host.

The mark is on the storage, so views and parameters share it, and no checkpoint carries it.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch._C import _functorch

from .._pytorch import followers

_ATTRIBUTE = "_aga_stand_in"
_PLAIN = (Tensor, torch.nn.Parameter)

# In the metadata of the grad_fn of a transfer between the host and the stand-in.
SOURCE_IS_HOST = "aga_source_is_host"

_total = 0
_peak = 0


class _Mark:
    """Counts its storage's bytes for as long as that lives."""

    __slots__ = ("_size",)

    def __init__(self, size: int) -> None:
        global _total, _peak
        self._size = size
        _total += size
        if _total > _peak:
            _peak = _total

    def __del__(self) -> None:
        global _total
        _total -= self._size


def bytes_in_use() -> int:
    return _total


def peak_bytes() -> int:
    """The most that bytes_in_use() has been since reset_peak()."""
    return _peak


def reset_peak() -> None:
    global _peak
    _peak = _total


def storage_of(tensor: Tensor) -> UntypedStorage | None:
    try:
        if type(tensor) in _PLAIN:
            return tensor.untyped_storage()
        with torch._C.DisableTorchFunction():
            return tensor.untyped_storage()
    except RuntimeError:
        if _functorch.is_functorch_wrapped_tensor(tensor):
            return storage_of(_functorch.get_unwrapped(tensor))
        return None  # as for a sparse tensor, which is noted by its identity instead


def storage_has(storage: UntypedStorage) -> bool:
    return hasattr(storage, _ATTRIBUTE)


def has(tensor: Tensor) -> bool:
    storage = storage_of(tensor)
    return followers.includes(tensor) if storage is None else hasattr(storage, _ATTRIBUTE)


def any_in(values: Iterable[Any]) -> bool:
    for value in values:
        if isinstance(value, Tensor):
            if has(value):
                return True
        elif isinstance(value, (list, tuple)) and any_in(value):
            return True
    return False


def add_storage(storage: UntypedStorage) -> None:
    if not hasattr(storage, _ATTRIBUTE) and storage.device.type == "cpu":
        setattr(storage, _ATTRIBUTE, _Mark(storage.nbytes()))


def add(value: object, operands: Iterable[Any] = ()) -> None:
    """Marks the tensors in a result, but for those that are views of an operand on the host."""
    if isinstance(value, Tensor):
        storage = storage_of(value)
        if storage is None:
            followers.add(value)
        elif not hasattr(storage, _ATTRIBUTE) and not _is_shared(storage, operands):
            add_storage(storage)
    elif isinstance(value, (list, tuple)):
        for item in value:
            add(item, operands)


def share(one: Tensor, other: Tensor) -> bool:
    storage = storage_of(one)
    return storage is not None and storage is storage_of(other)


def _is_shared(storage: UntypedStorage, operands: Iterable[Any]) -> bool:
    return any(isinstance(each, Tensor) and storage_of(each) is storage for each in operands)
