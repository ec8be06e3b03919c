"""Finds graphs that still await backward(). A move is cheaper when there are none."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from . import proxies, saved


def root_of(tensor: Tensor) -> Any:
    try:
        return tensor.grad_fn
    except RuntimeError:  # a view that autograd can no longer follow
        return None


def any_awaits_backward(tensors: Iterable[Tensor]) -> bool:
    pending = list(filter(None, map(root_of, tensors)))
    seen = set(pending)
    while pending:
        node = pending.pop()
        try:
            if _holds_tensors(node):
                return True
        except saved.FreedError:
            continue
        inputs = {each for each, _ in node.next_functions if each} - seen
        seen |= inputs
        pending += inputs
    return False


def _holds_tensors(node: Any) -> bool:
    """Ignores proxies: a graph that has survived one move is unlikely to be freed soon."""
    return not proxies.is_proxy(node) and saved.holds_any(node)
