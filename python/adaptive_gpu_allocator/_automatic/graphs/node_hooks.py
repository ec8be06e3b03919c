"""Shows a hook on a node its gradients as on "cuda", though the engine has made them on the CPU."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from .. import marks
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
    for register in (node.register_prehook, node.register_hook):
        known = hooks.dictionary_of(register)
        if known and _KEY not in known:
            others = known.copy()
            known.clear()  # PyTorch reads it as a plain dict, in the order of insertion
            known.update({_KEY: _mark, **others})


def _mark(*gradients: hooks.Gradients) -> None:
    marks.add(gradients)
