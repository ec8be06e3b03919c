"""Moves tensors between devices in place, so that whoever refers to one sees the move."""

import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from . import internals

_HOOKS = (internals.BACKWARD_HOOKS.name, internals.POST_ACCUMULATE_HOOKS.name)
# Tensor's own method is watched, for the program's calls.
_storage_of = internals.TensorBase.untyped_storage


class Move:
    """One change of device, in any number of steps. Shared storages stay shared."""

    def __init__(self, device: str | torch.device) -> None:
        self.device = torch.device(device)
        self._origins: list[tuple[Tensor, torch.device]] = []
        # Tensors that replace() has changed, each with one that has its former contents, by id.
        self._replaced: dict[int, tuple[Tensor, Tensor]] = {}
        # Each storage's copy, and each copy's original. Weak, so that memory is freed as it goes.
        self._copies: weakref.WeakKeyDictionary[UntypedStorage, weakref.ref[UntypedStorage]]
        self._copies = weakref.WeakKeyDictionary()

    @property
    def moved(self) -> list[Tensor]:
        return [tensor for tensor, _ in (*self._origins, *self._replaced.values())]

    def carry(self, tensors: Iterable[Tensor]) -> None:
        """Moves the tensors and their gradients."""
        with internals.DisableTorchFunction():
            found = [each for each in tensors if id(each) not in self._replaced]
            for wrapper, copy in self._copy_wrappers(found):
                self.replace(wrapper, copy)
            for tensor in found:
                self._carry(tensor)

    def replace(self, tensor: Tensor, copy: Tensor) -> None:
        """Gives the tensor the contents of its copy. undo() brings the very same ones back."""
        _swap(tensor, copy)
        self._replaced[id(copy)] = tensor, copy

    def pair(self, storage: UntypedStorage, copy: UntypedStorage) -> None:
        """Notes that a storage has a copy on the other side."""
        self._copies[storage] = weakref.ref(copy)
        self._copies[copy] = weakref.ref(storage)

    def undo(self) -> None:
        """Moves everything back. An original storage that is still alive is used again."""
        with internals.DisableTorchFunction():
            while self._origins:
                self._rebind(*self._origins[-1])
                self._origins.pop()
            while self._replaced:
                _swap(*self._replaced.popitem()[1])

    def _copy_wrappers(self, tensors: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """Only a wrapper's own to() knows which parts change device, and it needs them unmoved.
        Those parts are appended to `tensors`, to move in place so that ties to them hold."""
        copies: dict[int, tuple[Tensor, Tensor]] = {}
        for tensor in tensors:
            if is_wrapper(tensor) and self._is_elsewhere(tensor) and id(tensor) not in copies:
                copy = _copy_to(tensor, self.device)
                copies[id(tensor)] = tensor, copy
                for name, part in _parts_of(tensor).items():
                    if getattr(copy, name).device != part.device:
                        tensors.append(part)
                    setattr(copy, name, part)
                if _keeps_gradient(tensor) and tensor.grad is not None:
                    tensors.append(tensor.grad)
        return list(copies.values())[::-1]  # a gradient before its tensor

    def _is_elsewhere(self, tensor: Tensor) -> bool:
        return tensor.device != self.device and not tensor.is_meta

    def _carry(self, tensor: Tensor) -> None:
        origin = tensor.device
        if self._is_elsewhere(tensor) and is_wrapper(tensor):
            self.carry([tensor])
        elif self._is_elsewhere(tensor):
            self._rebind(tensor, self.device)
            self._origins.append((tensor, origin))
        if _keeps_gradient(tensor) and tensor.grad is not None:
            self._carry(tensor.grad)
        # A view keeps its base alive, and with it the GPU's memory.
        if origin.type == "cuda" and (base := internals.base_of(tensor)) is not None:
            self._carry(base)

    def _rebind(self, tensor: Tensor, device: torch.device) -> None:
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            if _has_parts(tensor):
                _swap(tensor, _copy_to(tensor, device))
            elif is_plain(tensor):
                tensor.data = view_like(tensor, self._copy_of(_storage_of(tensor), device))
            else:
                tensor.data = tensor.to(device)

    def _copy_of(self, storage: UntypedStorage, device: torch.device) -> UntypedStorage:
        known = self._copies.get(storage)
        copy = known() if known else None
        if copy is None or copy.device != device:
            copy = _storage_of(bytes_of(storage).to(device))
            self.pair(storage, copy)
        return copy


def _copy_to(tensor: Tensor, device: torch.device) -> Tensor:
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        return tensor.detach().to(device)


def _swap(tensor: Tensor, other: Tensor) -> None:
    """As torch.utils.swap_tensors(), which refuses a tensor that has a weak reference.
    The tensor keeps its gradient and its hooks."""
    if tensor.is_leaf and other.is_leaf:
        with torch.inference_mode(other.is_inference()), torch.no_grad():
            other.requires_grad_(tensor.requires_grad)
            other.grad = None if tensor.grad is None else tensor.grad.to(other.device)
            tensor.grad = None
    internals.swap_tensor_impl(tensor, other)
    attributes = vars(tensor).copy()
    vars(tensor).update(vars(other))
    vars(other).update(attributes)
    for name in _HOOKS:  # setting one registers it with the new contents
        if (hooks := getattr(tensor, name)) is not None:
            setattr(tensor, name, hooks)


def _keeps_gradient(tensor: Tensor) -> bool:
    try:
        return tensor.is_leaf or tensor.retains_grad
    except RuntimeError:  # a view that autograd can no longer follow
        return False


def bytes_of(storage: UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def view_like(tensor: Tensor, storage: UntypedStorage) -> Tensor:
    """Takes a plain tensor, and a copy of its storage."""
    view = torch.empty(0, dtype=tensor.dtype, device=storage.device)
    view.set_(storage, tensor.storage_offset(), tensor.size(), tensor.stride())
    return view.conj() if tensor.is_conj() else view


def is_wrapper(tensor: Tensor) -> bool:
    """Whether it is of a subclass that keeps its data in other tensors."""
    return hasattr(type(tensor), "__tensor_flatten__")


def _parts_of(wrapper: Any) -> dict[str, Tensor]:
    parts = {name: getattr(wrapper, name) for name in wrapper.__tensor_flatten__()[0]}
    return {name: part for name, part in parts.items() if isinstance(part, Tensor)}


def _has_parts(tensor: Tensor) -> bool:
    """Setting `.data` would change such a tensor's device, and leave its parts behind."""
    simple_layout = tensor.layout in (torch.strided, torch.sparse_coo)
    return not simple_layout or tensor.is_nested or is_wrapper(tensor)


def is_plain(tensor: Tensor) -> bool:
    """Whether a storage, an offset, a shape and strides describe the tensor fully."""
    return not (_has_parts(tensor) or tensor.is_sparse or tensor.is_quantized or tensor.is_neg())
