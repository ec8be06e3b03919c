"""Tags the gradients that a node's hooks receive, so that the hooks see them on "cuda"."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor
from torch.autograd.function import BackwardCFunction

from ..._pytorch.patching import Function
from ..core import device_tags
from . import hooks, sides

_KEY = -1  # of the tagging hook. The keys of the program's hooks count up from 0


def tag_their_gradients(outputs: Iterable[Any]) -> None:
    """Takes the tensors from which a backward pass starts."""
    roots = [each for each in outputs if isinstance(each, Tensor) and each.grad_fn]
    pending = [(each.grad_fn, sides.is_on_host(each)) for each in roots]
    seen = set()
    while pending:
        node, is_host = pending.pop()
        if node not in seen:
            seen.add(node)
            pending += sides.inputs_of(node, is_host)
            if not is_host:
                _tag_first(node)


def _tag_first(node: Any) -> None:
    _put_first(node.register_prehook, device_tags.add)
    is_transfer = device_tags.SOURCE_IS_HOST in node.metadata
    may_reach_host = is_transfer or isinstance(node, BackwardCFunction)
    _put_first(node.register_hook, _tag_given if may_reach_host else _tag_both)


def _put_first(register: Function, tag: Function) -> None:
    known = hooks.dictionary_of(register)
    if known and _KEY not in known:
        others = known.copy()
        known.clear()  # PyTorch reads it as a plain dict, in the order of insertion
        known.update({_KEY: tag, **others})


def _tag_given(results: hooks.Gradients, given: hooks.Gradients) -> None:
    device_tags.add(given)


def _tag_both(results: hooks.Gradients, given: hooks.Gradients) -> None:
    device_tags.add((results, given))
