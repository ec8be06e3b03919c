"""Tracks the tensors that the program meant for the GPU, so that they move when the job does.

They are kept in a weak set, because an attribute on the tensor would end up in checkpoints.
"""

import weakref
from collections.abc import Iterable
from typing import Any

from torch import Tensor

_tracked: dict[int, weakref.ref[Tensor]] = {}


def includes(value: object) -> bool:
    return id(value) in _tracked


def add(tensor: Tensor) -> None:
    key = id(tensor)
    if key not in _tracked:
        # `forget` is bound now because globals are gone when the last tensors die.
        forget = _tracked.pop
        _tracked[key] = weakref.ref(tensor, lambda _: forget(key, None))


def add_all(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        add(tensor)


def discard(tensor: Tensor) -> None:
    _tracked.pop(id(tensor), None)


def discard_all(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        discard(tensor)


def living() -> list[Tensor]:
    tensors = [reference() for reference in _tracked.copy().values()]
    return [tensor for tensor in tensors if tensor is not None]


def finish_transfer(result: Tensor, source: object, is_tracked: bool) -> Tensor:
    """Copies a tensor that goes between the host and the stand-in, as a real transfer does."""
    if result is source and result.is_cpu and includes(source) != is_tracked:
        result = result.clone()
    if is_tracked:
        add(result)
    return result


def inherit(result: object, operands: tuple[object, ...]) -> None:
    """Tracks results computed from a tracked tensor, but not operands written in place."""
    results = result if isinstance(result, (list, tuple)) else (result,)
    if results and isinstance(results[0], Tensor) and _any_is_tracked(operands):
        written = set(map(id, operands))
        for item in results:
            if isinstance(item, Tensor) and id(item) not in written:
                add(item)


def _any_is_tracked(operands: Iterable[Any]) -> bool:
    for operand in operands:
        if id(operand) in _tracked or (type(operand) in (list, tuple) and _any_is_tracked(operand)):
            return True
    return False
