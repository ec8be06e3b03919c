"""Tells tensors on the stand-in from tensors that the program put on the host.

The tag is on the storage, so views and parameters share it, and checkpoints do not save it. A
sparse tensor has the tag on the storage of its values.
"""

import ctypes
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from ..._pytorch import internals, tracked

_ATTRIBUTE = "_aga_stand_in"
_ON_HOST = "_aga_host"
_CPU = torch.device("cpu")
_PLAIN = frozenset((Tensor, torch.nn.Parameter))
_NEVER_TENSORS = frozenset((int, float, bool, str, slice, type(None), torch.Size, torch.dtype))
_real_storage: Callable[[Tensor], UntypedStorage] = internals.TensorBase.untyped_storage
_real_device = internals.StorageBase.device.__get__
_untrack = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyObject_GC_UnTrack", ctypes.pythonapi))

# The bits of what sides_of() returns.
HOST, STAND_IN = 1, 2

# In the metadata of the grad_fn of a transfer between the host and the stand-in.
SOURCE_IS_HOST = "aga_source_is_host"

_total = 0
_peak = 0


class _Tag:
    """Adds its storage's size to bytes_in_use() for as long as the storage lives."""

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
    """Returns None for a tensor with no storage. `tracked` lists those, in place of a tag."""
    try:
        if type(tensor) in _PLAIN:
            return _real_storage(tensor)
        with internals.DisableTorchFunction():
            return _real_storage(tensor)
    except RuntimeError:
        with internals.DisableTorchFunction():
            inner = _inner(tensor)
        return None if inner is None else storage_of(inner)


def _inner(tensor: Tensor) -> Tensor | None:
    if internals.is_functorch_wrapper(tensor):
        return internals.unwrap_functorch(tensor)
    if tensor.is_sparse:
        return internals.sparse_values(tensor)
    return tensor.detach().values() if "sparse" in str(tensor.layout) else None


def storage_has(storage: UntypedStorage) -> bool:
    return hasattr(storage, _ATTRIBUTE)


def has(tensor: Tensor) -> bool:
    storage = storage_of(tensor)
    return tracked.includes(tensor) if storage is None else hasattr(storage, _ATTRIBUTE)


def any_in(values: Iterable[Any]) -> bool:
    return sides_of(values) >= STAND_IN


def sides_of(values: Iterable[Any]) -> int:
    """Returns the sides that the tensors are on, as bits. Every op calls this: keep it fast."""
    sides = 0
    for value in values:
        kind = type(value)
        if kind in _PLAIN:
            try:
                sides |= STAND_IN if hasattr(_real_storage(value), _ATTRIBUTE) else HOST
            except RuntimeError:
                sides |= STAND_IN if has(value) else HOST
        elif kind in _NEVER_TENSORS:
            continue
        elif issubclass(kind, (list, tuple)):
            sides |= sides_of(value)
        elif issubclass(kind, Tensor):
            sides |= STAND_IN if has(value) else HOST
    return sides


def _attach_and_untrack(storage: UntypedStorage, name: str, value: object) -> None:
    """Sets an attribute, and hides the storage from the garbage collector.

    Before PyTorch 2.10, the collector wipes the attributes of a storage that only a cycle and C++
    refer to, as happens after torch.save().
    """
    setattr(storage, name, value)
    _untrack(storage)


attach = _attach_and_untrack if torch.__version__ < "2.10" else setattr


def add_storage(storage: UntypedStorage) -> None:
    if not hasattr(storage, _ATTRIBUTE) and _real_device(storage) == _CPU:
        attach(storage, _ATTRIBUTE, _Tag(storage.nbytes()))


def add(value: object, operands: Iterable[Any] = ()) -> None:
    """Tags the tensors in a result, except for views of an operand on the host."""
    if isinstance(value, Tensor):
        storage = storage_of(value)
        if storage is None:
            tracked.add(value)
        elif not (operands and _is_shared(storage, operands)):
            add_storage(storage)
    elif isinstance(value, (list, tuple)):
        for item in value:
            add(item, operands)


def note_on_host(value: object) -> None:
    """Notes that the program made a tensor on the host. A missing tag does not prove that, because
    new gradients have no tag either."""
    if isinstance(value, Tensor) and (storage := storage_of(value)) is not None:
        attach(storage, _ON_HOST, True)


def is_surely_on_host(tensor: Tensor) -> bool:
    return hasattr(storage_of(tensor), _ON_HOST)


def share(one: Tensor, other: Tensor) -> bool:
    storage = storage_of(one)
    return storage is not None and storage is storage_of(other)


def _is_shared(storage: UntypedStorage, operands: Iterable[Any]) -> bool:
    return any(storage_of(each) is storage for each in tensors_in(operands))


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)
