"""Keeps the hooks on a leaf's AccumulateGrad node, which PyTorch replaces when the leaf moves."""

from typing import Any

from torch import Tensor

from .hooks import NodeHooks

_SUCCESSOR = f"{__name__}.successor"
_INHERITED = f"{__name__}.inherited"


def is_accumulator(node: object) -> bool:
    return type(node).__name__ == "AccumulateGrad"


def accumulator_of(leaf: Tensor) -> Any:
    """Takes a leaf that requires a gradient, with gradients enabled."""
    alias: Any = leaf.view_as(leaf)
    return alias.grad_fn.next_functions[0][0]


def pass_on(old: Any) -> None:
    """The new node lives as long as the old one, since a leaf does not keep its node alive."""
    new = accumulator_of(old.variable)
    if new is old:
        return
    hooks, handles = old.metadata.pop(_INHERITED, (NodeHooks(), ()))
    for handle in handles:
        handle.remove()
    hooks.take_over(old)
    handles = new.register_prehook(hooks.run_before), new.register_hook(hooks.run_after)
    new.metadata[_INHERITED] = hooks, handles
    old.metadata[_SUCCESSOR] = new


def latest(node: Any) -> Any:
    while _SUCCESSOR in node.metadata:
        node = node.metadata[_SUCCESSOR]
    return node
