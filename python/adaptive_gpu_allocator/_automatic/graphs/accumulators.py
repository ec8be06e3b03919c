"""Keeps the hooks on a leaf's AccumulateGrad node, which PyTorch replaces when the leaf moves."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor
from torch.nn import Parameter

from ..._pytorch.moving import is_plain
from .hooks import NodeHooks

_SUCCESSOR = f"{__name__}.successor"
_INHERITED = f"{__name__}.inherited"


def is_accumulator(node: object) -> bool:
    return type(node).__name__ == "AccumulateGrad"


def accumulator_of(tensor: Tensor) -> Any:
    """The tensor's AccumulateGrad node, or None, as for a view that autograd cannot follow."""
    could_have_one = tensor.requires_grad or isinstance(tensor, Parameter)
    if could_have_one and is_plain(tensor) and not tensor.is_inference():
        with contextlib.suppress(RuntimeError), unfrozen([tensor]):
            alias: Any = tensor.view_as(tensor)
            return alias.grad_fn.next_functions[0][0]
    return None


@contextlib.contextmanager
def unfrozen(leaves: Iterable[Tensor]) -> Iterator[None]:
    """Has frozen leaves require a gradient for a while, or they would get no new node or edges."""
    frozen = [each for each in leaves if not each.requires_grad]
    try:
        for each in frozen:
            each.requires_grad_(True)
        yield
    finally:
        for each in frozen:
            each.requires_grad_(False)


def pass_on(old: Any) -> None:
    """Gives an old node's hooks to the leaf's new node.

    The old node keeps the new one alive, because a leaf does not.
    """
    new = accumulator_of(old.variable)
    if new is old or not is_accumulator(new):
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
