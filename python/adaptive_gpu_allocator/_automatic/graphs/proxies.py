"""Proxies: the nodes that replace a graph's old nodes after a move."""

import functools
import warnings
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._pytorch import internals
from . import retained, saved
from .hooks import Gradients

_SUCCESSOR = f"{__name__}.successor"
_SAVED = vars(internals.FunctionBase)["saved_tensors"]
_NO_EDGE = torch.empty(0, device="cpu")  # keeps the place of an input that needs no gradient


class Slot(NamedTuple):
    """Describes one output of a node in the forward pass, and so that output's gradient."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    def blank(self) -> Tensor:
        """A tensor with no memory."""
        return internals.zero_tensor(self.shape, dtype=self.dtype, device=self.device)


class _Proxy(internals.SingleLevelFunction):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, outputs: list[Tensor], *inputs: Tensor | None) -> tuple[Tensor, ...]:
        """Makes the proxy the grad_fn of each output, without copying the output."""
        context.set_materialize_grads(False)
        context.save_for_backward(*outputs)
        context.mark_dirty(*filter(_has_hook_to_retain, outputs))
        return tuple(outputs)

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> Gradients:
        return None, *context.compute(context, gradients)


@functools.cache
def _named(name: str) -> Any:
    """A proxy class with the old node's name, which shows when a tensor is printed."""
    kind: Any = type(name, (_Proxy,), {})
    node_class = internals.backward_class_of(kind)
    node_class.__name__ = name
    node_class.__getattr__ = _of_old_node
    node_class.saved_tensors = property(lambda proxy: _of_old_node(proxy, "saved_tensors"))
    return kind


def _of_old_node(proxy: Any, name: str) -> Any:
    """A program may read what a tensor's grad_fn has saved, as activation checkpointing does."""
    formula = vars(proxy).get("formula")
    return getattr(formula and formula.node, name)


def is_proxy(node: Any) -> bool:
    return issubclass(getattr(node, internals.FORWARD_CLASS.name, object), _Proxy)


def make(
    name: str,
    inputs: list[Tensor | None],
    outputs: list[Tensor],
    compute: Callable[[Any, Gradients], Gradients],
) -> Any:
    """Makes a new node the grad_fn of `outputs`, with edges to `inputs`."""
    restore = [_preserve(each) for each in outputs if each.grad_fn]
    # The outputs are saved only so that outputs_of() can name them later.
    saved.push_hooks(_slot_of, Slot.blank)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r".*ctx\.mark_dirty")
            _named(name).apply(outputs, *(_NO_EDGE if each is None else each for each in inputs))
    finally:
        internals.pop_saved_tensor_hooks()
    proxy: Any = next(each.grad_fn for each in outputs if each.requires_grad)
    proxy.compute, proxy.slots = compute, list(map(_slot_of, outputs))
    for each in restore:
        each(proxy)
    return proxy


def _slot_of(tensor: Tensor) -> Slot:
    return Slot(tensor.shape, tensor.dtype, tensor.device)


def outputs_of(proxy: Any) -> tuple[Tensor, ...]:
    """Raises RuntimeError, as any node does, once backward() has freed its saved tensors."""
    outputs: tuple[Tensor, ...] = _SAVED.__get__(proxy)
    return outputs


def second_time(proxy: Any) -> str | None:
    """PyTorch's error for a second backward() through the proxy, or None before the first."""
    try:
        outputs_of(proxy)
    except RuntimeError as error:
        return str(error)
    return None


def with_zeros(proxy: Any, gradients: Gradients) -> Gradients:
    """A custom Function expects zeros for a result that was not used."""
    return tuple(
        torch.zeros(slot.shape, dtype=slot.dtype, device=slot.device) if each is None else each
        for slot, each in zip(proxy.slots, gradients, strict=True)
    )


def note_successor(old: Any, proxy: Any) -> None:
    old.metadata[_SUCCESSOR] = weakref.ref(proxy)


def latest(node: Any) -> Any:
    while (noted := node.metadata.get(_SUCCESSOR)) and (successor := noted()):
        node = successor
    return node


def _has_hook_to_retain(tensor: Tensor) -> bool:
    """mark_dirty() moves retain_grad()'s hook to the proxy. On a view it would alter the base."""
    return tensor.retains_grad and not internals.is_view(tensor)


def _preserve(tensor: Tensor) -> Callable[[Any], None]:
    """Returns a function that undoes a new proxy's side effects on the tensor."""
    if internals.is_view(tensor):
        return functools.partial(_restore_view, tensor, internals.get_creation_meta(tensor))
    version = internals.preserve_version(tensor)
    gradient = tensor.grad if tensor.retains_grad else None

    def restore(proxy: Any) -> None:
        version.__exit__()
        tensor.grad = gradient

    return restore if tensor.retains_grad else lambda proxy: None


def _restore_view(view: Tensor, origin: Any, proxy: Any) -> None:
    internals.set_creation_meta(view, origin)
    if view.retains_grad:
        retained.receive_for(view, outputs_of(proxy)[view.output_nr])
