"""The program's hooks on a node, which pass to the node that replaces it.

PyTorch keeps each kind of hook in a dictionary. The new node shares those dictionaries. So a handle
can still remove its hook, and code that holds the old node can still add one.
"""

import weakref
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from ..._pytorch import internals
from ..._pytorch.patching import Function

Gradients = tuple[Tensor | None, ...]
_Hooks = dict[int, Function]

_ON_TENSORS = f"{__name__}.on_tensors"


def note_tensor_hooks(tensor: Tensor) -> None:
    """Lists a tensor's hooks on its node. They outlive the tensor, and PyTorch cannot list them."""
    if tensor.grad_fn:
        noted = tensor.grad_fn.metadata.setdefault(_ON_TENSORS, {})  # type: ignore[attr-defined]
        noted[tensor.output_nr] = weakref.ref(getattr(tensor, internals.BACKWARD_HOOKS.name))


def pass_on_tensor_hooks(old: Any, outputs: list[Tensor]) -> None:
    """`outputs` are those of the node that replaces `old`."""
    for slot, noted in old.metadata.get(_ON_TENSORS, {}).items():
        output: Any = outputs[slot]
        setattr(output, internals.BACKWARD_HOOKS.name, noted())
        getattr(output.grad_fn, internals.REGISTER_HOOK_DICT.name)(output)
        note_tensor_hooks(output)


def dictionary_of(register: Function) -> Any:
    """Takes a node's register_hook or register_prehook."""
    with register(print) as handle:
        return handle.hooks_dict_ref()


class NodeHooks:
    """The hooks of an original node, and of every node that has replaced it."""

    def __init__(self) -> None:
        self._before: list[weakref.ref[Any]] = []
        self._after: list[weakref.ref[Any]] = []
        self._in_use: list[_Hooks] = []  # keeps hooks alive after their node has gone

    def take_over(self, node: Any) -> None:
        for known, register in [
            (self._before, node.register_prehook),
            (self._after, node.register_hook),
        ]:
            hooks = dictionary_of(register)
            known[:] = [*(each for each in known if each() is not None), weakref.ref(hooks)]
            if hooks:
                self._in_use.append(hooks)

    def run_before(self, gradients: Gradients) -> Gradients:
        for hook in _each(self._before):
            gradients = hook(gradients) or gradients
        return gradients

    def run_after(self, results: Gradients, gradients: Gradients) -> Gradients:
        for hook in _each(self._after):
            results = hook(results, gradients) or results
        return results


def _each(known: list[weakref.ref[Any]]) -> Iterator[Function]:
    for hooks in known:
        yield from list((hooks() or {}).values())
