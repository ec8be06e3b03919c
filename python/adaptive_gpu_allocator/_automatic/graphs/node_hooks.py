"""Shows a hook on a node its gradients as on "cuda", though the engine has made them on the CPU."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor
from torch.autograd.function import BackwardCFunction

from ..._pytorch.patching import Function
from ..core import marks
from . import hooks, sides

_KEY = -1  # of the hook that marks. Those of the program's hooks count up from 0


def mark_their_gradients(outputs: Iterable[Any]) -> None:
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
                _mark_first(node)


def _mark_first(node: Any) -> None:
    _put_first(node.register_prehook, marks.add)
    may_reach_host = marks.SOURCE_IS_HOST in node.metadata or isinstance(node, BackwardCFunction)
    _put_first(node.register_hook, _mark_given if may_reach_host else _mark_both)


def _put_first(register: Function, mark: Function) -> None:
    known = hooks.dictionary_of(register)
    if known and _KEY not in known:
        others = known.copy()
        known.clear()  # PyTorch reads it as a plain dict, in the order of insertion
        known.update({_KEY: mark, **others})


def _mark_given(results: hooks.Gradients, given: hooks.Gradients) -> None:
    marks.add(given)


def _mark_both(results: hooks.Gradients, given: hooks.Gradients) -> None:
    marks.add((results, given))
