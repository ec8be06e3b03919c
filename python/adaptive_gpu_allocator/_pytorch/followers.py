"""The tensors that would be on the GPU if the job always had one, and so follow it there.

They are kept in a weak set, since a mark on the tensor itself would end up in checkpoints.
"""

import weakref
from collections.abc import Iterable
from typing import Any

from torch import Tensor

_followers: dict[int, weakref.ref[Tensor]] = {}


def includes(value: object) -> bool:
    return id(value) in _followers


def add(tensor: Tensor) -> None:
    key = id(tensor)
    if key not in _followers:
        # `forget` is bound now because globals are gone when the last tensors die.
        forget = _followers.pop
        _followers[key] = weakref.ref(tensor, lambda _: forget(key, None))


def add_all(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        add(tensor)


def discard(tensor: Tensor) -> None:
    _followers.pop(id(tensor), None)


def discard_all(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        discard(tensor)


def living() -> list[Tensor]:
    tensors = [reference() for reference in _followers.copy().values()]
    return [tensor for tensor in tensors if tensor is not None]


def settle(result: Tensor, source: object, follows: bool) -> Tensor:
    """Finishes a transfer. One between the CPU and its stand-in copies, as a real one does."""
    if result is source and result.is_cpu and includes(source) != follows:
        result = result.clone()
    if follows:
        add(result)
    return result


def inherit(result: object, operands: tuple[object, ...]) -> None:
    """What is computed from a follower is one, but an operand that is written to stays as it is."""
    results = result if isinstance(result, (list, tuple)) else (result,)
    if results and isinstance(results[0], Tensor) and _any_follows(operands):
        written = set(map(id, operands))
        for item in results:
            if isinstance(item, Tensor) and id(item) not in written:
                add(item)


def _any_follows(operands: Iterable[Any]) -> bool:
    for operand in operands:
        if id(operand) in _followers or (type(operand) in (list, tuple) and _any_follows(operand)):
            return True
    return False
