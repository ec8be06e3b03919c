"""Moves tensors between devices in place, so that whoever refers to one sees the move."""

import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from . import internals

_HOOKS = (internals.BACKWARD_HOOKS.name, internals.POST_ACCUMULATE_HOOKS.name)
_storage_of = (
    internals.TensorBase.untyped_storage
)  # Tensor's own is watched for the program's calls


class Move:
    """One change of device, in any number of steps. Shared storages stay shared."""

    def __init__(self, device: str | torch.device) -> None:
        self.device = torch.device(device)
        self._origins: list[tuple[Tensor, torch.device]] = []
        # Each storage's copy, and each copy's original. Weak, so that memory is freed as it goes.
        self._copies: weakref.WeakKeyDictionary[UntypedStorage, weakref.ref[UntypedStorage]]
        self._copies = weakref.WeakKeyDictionary()

    @property
    def moved(self) -> list[Tensor]:
        return [tensor for tensor, _ in self._origins]

    def carry(self, tensors: Iterable[Tensor]) -> None:
        """Moves the tensors and their gradients."""
        with internals.DisableTorchFunction():
            for tensor in list(tensors):
                self._carry(tensor)

    def pair(self, storage: UntypedStorage, copy: UntypedStorage) -> None:
        """Notes that a storage has a copy on the other side."""
        self._copies[storage] = weakref.ref(copy)
        self._copies[copy] = weakref.ref(storage)

    def undo(self) -> None:
        """Moves everything back. An original storage that is still alive is used again."""
        with internals.DisableTorchFunction():
            # A wrapper follows its parts, which may be wrappers too.
            wrappers = [each for each in self._origins if is_wrapper(each[0])]
            others = [each for each in self._origins if not is_wrapper(each[0])]
            self._origins = wrappers[::-1] + others
            while self._origins:
                self._rebind(*self._origins[-1])
                self._origins.pop()

    def _carry(self, tensor: Tensor) -> None:
        origin = tensor.device
        if origin != self.device and not tensor.is_meta:
            if is_wrapper(tensor):  # an empty part only keeps a number in its shape
                self.carry(part for part in _parts_of(tensor).values() if part.numel())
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
                self._swap(tensor, device)
            elif is_plain(tensor):
                tensor.data = view_like(tensor, self._copy_of(_storage_of(tensor), device))
            else:
                tensor.data = tensor.to(device)

    def _swap(self, tensor: Tensor, device: torch.device) -> None:
        """As torch.utils.swap_tensors(), which refuses a tensor that has a weak reference."""
        copy = _wrapped_again(tensor) if is_wrapper(tensor) else tensor.detach().to(device)
        copy.requires_grad_(tensor.is_leaf and tensor.requires_grad)
        if tensor.is_leaf and tensor.grad is not None:
            copy.grad = tensor.grad.to(device)
        internals.swap_tensor_impl(tensor, copy)
        vars(tensor).update(vars(copy))
        for name in _HOOKS:  # setting one registers it with the new tensor
            if (hooks := getattr(tensor, name)) is not None:
                setattr(tensor, name, hooks)

    def _copy_of(self, storage: UntypedStorage, device: torch.device) -> UntypedStorage:
        known = self._copies.get(storage)
        copy = known() if known else None
        if copy is None or copy.device != device:
            copy = _storage_of(bytes_of(storage).to(device))
            self.pair(storage, copy)
        return copy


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


def _wrapped_again(wrapper: Any) -> Tensor:
    """A new wrapper of the same parts, which is on the device that they are on now."""
    names, context = wrapper.__tensor_flatten__()
    parts = {name: getattr(wrapper, name) for name in names}
    copy: Tensor = wrapper.__tensor_unflatten__(parts, context, wrapper.size(), wrapper.stride())
    return copy


def _has_parts(tensor: Tensor) -> bool:
    """Setting `.data` would change such a tensor's device, and leave its parts behind."""
    simple_layout = tensor.layout in (torch.strided, torch.sparse_coo)
    return not simple_layout or tensor.is_nested or is_wrapper(tensor)


def is_plain(tensor: Tensor) -> bool:
    """Whether a storage, an offset, a shape and strides describe the tensor fully."""
    return not (_has_parts(tensor) or tensor.is_sparse or tensor.is_quantized or tensor.is_neg())
