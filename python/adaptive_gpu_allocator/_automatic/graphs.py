"""Finds autograd graphs that still await backward(). Such a graph cannot change device."""

import enum
import functools
import weakref
from collections.abc import Iterable
from typing import Any

from torch import Tensor

_RAW = "_raw_saved_"
_ENOUGH_DROPPED = 3


class _Saved(enum.Enum):
    NOTHING = enum.auto()
    HELD = enum.auto()
    SPENT = enum.auto()


class Graphs:
    """What the program does with its graphs."""

    def __init__(self) -> None:
        self._has_run_backward = False
        self._differentiates_in_part = False
        self._dropped = 0

    @property
    def are_never_used(self) -> bool:
        """As in inference without torch.no_grad(), where the last result always has a graph."""
        return not self._has_run_backward and self._dropped >= _ENOUGH_DROPPED

    def note_backward(self, in_part: bool) -> None:
        self._has_run_backward = True
        self._differentiates_in_part |= in_part

    def any_awaits_backward(self, tensors: Iterable[Tensor]) -> bool:
        """A graph is finished with once backward() would fail in it.

        In a program that differentiates parts of graphs, as torch.autograd.grad() does, every
        node that still holds tensors counts.
        """
        finished: set[Any] = set()
        for root in filter(None, map(_root_of, tensors)):
            if not _is_finished(root, finished, self._differentiates_in_part):
                self._follow(root)
                return True
        return False

    def _follow(self, root: Any) -> None:
        if not self._has_run_backward and __name__ not in root.metadata:
            root.metadata[__name__] = witness = _Witness()
            weakref.finalize(witness, self._note_drop)

    def _note_drop(self) -> None:
        self._dropped += 1


class _Witness:
    """Lives as long as a node, which takes no weak reference itself."""


def _root_of(tensor: Tensor) -> Any:
    try:
        return tensor.grad_fn
    except RuntimeError:  # a view that autograd can no longer follow
        return None


def _is_finished(root: Any, finished: set[Any], in_part: bool) -> bool:
    pending, seen, is_spent = [root], {root}, False
    while pending and (in_part or not is_spent):
        node = pending.pop()
        saved = _Saved.SPENT if node in finished else _saved_by(node)
        if saved is _Saved.HELD and in_part:
            return False
        if saved is _Saved.SPENT:
            is_spent = True
            continue
        inputs = {each for each, _ in node.next_functions if each is not None} - seen
        seen |= inputs
        pending += inputs
    if is_spent:
        finished.add(root)
    return is_spent


def _saved_by(node: Any) -> _Saved:
    try:
        held = [_holds(node, name) for name in _saved_names(type(node))]  # type: ignore[arg-type]
    except RuntimeError:  # freed by backward(), or overwritten since
        return _Saved.SPENT
    return _Saved.HELD if any(held) else _Saved.NOTHING


@functools.cache
def _saved_names(kind: type) -> list[str]:
    return [name.removeprefix(_RAW) for name in dir(kind) if name.startswith(_RAW)]


def _holds(node: Any, name: str) -> bool:
    # Unpacking through a hook could recompute a whole checkpointed block.
    if any(each is not None and each.unpack_hook for each in _listed(getattr(node, _RAW + name))):
        return True
    attribute = "saved_tensors" if hasattr(type(node), "saved_tensors") else f"_saved_{name}"
    return any(each is not None for each in _listed(getattr(node, attribute)))


def _listed(value: Any) -> Iterable[Any]:
    return value if isinstance(value, (list, tuple)) else [value]
