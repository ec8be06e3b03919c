"""Reaches the tensors that a node has saved for backward(), so that they move like any other."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..._pytorch import internals
from ..._pytorch.patching import Function, Patches
from ..core import device_tags, threads

_RAW = internals.RAW_SAVED_PREFIX

push_hooks = internals.PUSH_SAVED_TENSOR_HOOKS.get()  # as it is before install()


class FreedError(Exception):
    """backward() has freed the node's tensors. The argument is PyTorch's message."""


class _PackedError(Exception):
    """Unpacking was refused, since it could recompute a whole checkpointed block."""


class _Local(threading.local):
    device: torch.device | None = None


_local = _Local()


@contextlib.contextmanager
def unpacking_on(device: torch.device) -> Iterator[None]:
    """Meanwhile, saved tensors that expose() has hooked are unpacked onto `device`."""
    _local.device = device
    try:
        yield
    finally:
        _local.device = None


def fetch(tensor: Tensor) -> Tensor:
    """Sends a tensor to that device. Host tensors, such as lengths, stay on the host."""
    is_wanted = _local.device and (tensor.is_cuda or device_tags.has(tensor))
    return tensor.to(_local.device) if is_wanted else tensor


class _Packed:
    """A value that the program's own hook has packed.

    Unpacking may depend on the device, as a recomputation does. So a move unpacks the value
    beforehand, and keeps the result.
    """

    may_unpack = True
    keeps = repeats = False
    kept: ClassVar[list[Tensor]] = []  # by the call of expose() that is under way
    was_used = False

    def __init__(self, unpack: Function, packed: object) -> None:
        self._unpack: Callable[[], Tensor] = functools.partial(unpack, packed)
        self._tensor: Tensor | None = None

    def unpack(self) -> Tensor:
        if not self.may_unpack:
            raise _PackedError
        if self.keeps:
            if self._tensor is None:
                self._tensor = self._run_hook().detach()
            self.kept.append(self._tensor)
            return self._tensor
        if self._tensor is None:
            return self._unpack()
        if self.repeats:
            with _switched("repeats"):
                self._unpack()
        return fetch(self._tensor)

    def _run_hook(self) -> Tensor:
        with internals.EnableTorchFunction(), threads.watched(), _switched("keeps"):
            return self._unpack()


def install(patches: Patches) -> None:
    internals.PUSH_SAVED_TENSOR_HOOKS.wrap(patches, _push_hooks)


def _push_hooks(original: Function, pack: Function, unpack: Function) -> None:
    if isinstance(pack, torch.fx.GraphModule):  # the compiler looks for these, to inline them
        original(pack, unpack)
    else:
        _Packed.was_used = True
        original(lambda tensor: _Packed(unpack, pack(tensor)), _Packed.unpack)


def has_seen_hooks() -> bool:
    return _Packed.was_used


@contextlib.contextmanager
def _switched(name: str) -> Iterator[None]:
    setattr(_Packed, name, not getattr(_Packed, name))
    try:
        yield
    finally:
        setattr(_Packed, name, not getattr(_Packed, name))


def holds_any(node: Any) -> bool:
    """Raises FreedError if a backward() through the node would fail."""
    try:
        with _switched("may_unpack"):
            return any(each is not None for name in _names(node) for each in _unpack(node, name))
    except _PackedError:
        return True
    except RuntimeError as error:
        raise FreedError(str(error)) from None


def expose(node: Any) -> list[Tensor]:
    """Returns the tensor objects that the node will use. Raises FreedError if they are freed."""
    with _switched("keeps"):
        tensors = [tensor for name in _names(node) for tensor in _expose(node, name)]
    tensors += _Packed.kept
    _Packed.kept.clear()
    inner = getattr(node, internals.WRAPPED_NODE.name, None)  # of an op in place on a view
    return tensors + expose(inner) if inner else tensors


def unpack_again(node: Any) -> None:
    """Runs the program's unpack hooks in backward() as usual, for their side effects.

    A recomputation on another device may fail PyTorch's checks. Its result is not needed.
    """
    with contextlib.suppress(RuntimeError), _switched("repeats"):
        for name in _names(node):
            _unpack(node, name)


@contextlib.contextmanager
def statistics_kept(norms: Iterable[torch.nn.Module]) -> Iterator[None]:
    """Restores the norms' running statistics, which a recomputation before a move updates.

    They should change only in backward(), which may never come.
    """
    buffers = [each for norm in norms for each in norm.buffers()] if has_seen_hooks() else []
    before = [(each, each.clone()) for each in buffers]
    try:
        yield
    finally:
        for buffer, value in before:
            buffer.data.copy_(value)


def _expose(node: Any, name: str) -> list[Tensor]:
    try:
        tensors = _unpack(node, name)
    except RuntimeError as error:
        _forget_overwritten(node, name, str(error))
        return []
    slots = zip(_listed(getattr(node, _RAW + name)), tensors, _unpack(node, name), strict=True)
    # An input is saved as it is, which a custom Function may rely on. An output is a new alias.
    return [
        one if one is two and (_is_custom(node) or _is_number(one)) else _take(slot, one)
        for slot, one, two in slots
        if isinstance(one, Tensor)
    ]


def _is_number(tensor: Tensor) -> bool:
    return not (tensor.dim() or tensor.is_cuda or device_tags.has(tensor))


def _is_custom(node: object) -> bool:
    return hasattr(type(node), "saved_tensors")


def _take(slot: Any, tensor: Tensor) -> Tensor:
    """Hooks a saved tensor. PyTorch then stops checking for writes to it, so the hook checks."""
    kept = tensor.detach()
    with contextlib.suppress(RuntimeError):  # it has hooks already, and they keep it
        slot.register_hooks(
            lambda _: (kept, internals.version_of(kept)), _unpack_unless_overwritten
        )
    return kept


def _unpack_unless_overwritten(packed: tuple[Tensor, int]) -> Tensor:
    tensor, version = packed
    if (found := internals.version_of(tensor)) != version:
        raise RuntimeError(
            "one of the variables needed for gradient computation has been modified by an inplace "
            f"operation: it is at version {found}; expected version {version} instead"
        )
    return fetch(tensor)


def _forget_overwritten(node: Any, name: str, message: str) -> None:
    """Frees a saved tensor that has been overwritten, and keeps the error for backward()."""

    def fail(_: None) -> Tensor:
        raise RuntimeError(message)

    if "modified by an inplace operation" not in message:
        raise FreedError(message)
    for slot in _listed(getattr(node, _RAW + name)):
        with contextlib.suppress(RuntimeError):  # an empty slot takes no hooks
            slot.register_hooks(lambda _: None, fail)


def _names(node: object) -> list[str]:
    return _names_in(type(node))  # type: ignore[arg-type]


@functools.cache
def _names_in(kind: type) -> list[str]:
    return [name.removeprefix(_RAW) for name in dir(kind) if name.startswith(_RAW)]


def _unpack(node: Any, name: str) -> list[Any]:
    attribute = "saved_tensors" if _is_custom(node) else internals.SAVED_PREFIX + name
    return _listed(getattr(node, attribute))


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]
