"""Lets the program go on using the nodes that it took before a move."""

from typing import Any

from torch.autograd.graph import GradientEdge

from ..._pytorch import internals
from ..._pytorch.patching import Function, Patches
from . import accumulators, proxies


def install(patches: Patches) -> None:
    internals.WILL_EXECUTE_NODE.wrap(patches, _will_execute)


def renewed(values: Any) -> Any:
    """Takes the outputs or inputs of a backward pass."""
    if not any(isinstance(each, GradientEdge) for each in values or ()):
        return values
    return tuple(
        each._replace(node=_latest(each.node)) if isinstance(each, GradientEdge) else each
        for each in values
    )


def _will_execute(original: Function, node: Any) -> Any:
    """register_multi_grad_hook() asks this about the nodes that it saw before a move."""
    return original(_latest(node))


def _latest(node: Any) -> Any:
    return accumulators.latest(proxies.latest(node))
