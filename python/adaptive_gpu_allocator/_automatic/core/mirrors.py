"""Copies on a borrowed GPU of the stand-in's storages, for a job that cannot move yet.

Nothing reports a write through an address. So a sync compares both sides with their contents at the
last sync. When the job moves, each mirror replaces its storage, and its address stays valid.
"""

import threading
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from ..._pytorch import internals
from ..._pytorch.moving import Move, bytes_of, is_plain, view_like
from . import device_tags


class _Mirror(NamedTuple):
    on_gpu: UntypedStorage
    last: UntypedStorage


_mirrors: weakref.WeakKeyDictionary[UntypedStorage, _Mirror] = weakref.WeakKeyDictionary()
_lock = threading.RLock()


def mirror_of(tensor: Tensor, gpu: torch.device) -> Tensor:
    """Returns the same elements on the GPU, outside autograd."""
    with _lock, internals.DisableTorchFunction():
        storage = device_tags.storage_of(tensor)
        if storage is None or not is_plain(tensor):
            return tensor.detach().to(gpu)
        _sync(storage)
        if storage not in _mirrors:
            data = bytes_of(storage)
            _mirrors[storage] = _Mirror(
                data.to(gpu).untyped_storage(), data.clone().untyped_storage()
            )
        return view_like(tensor, _mirrors[storage].on_gpu)


def adopt(storage: UntypedStorage | None, on_gpu: UntypedStorage | None) -> None:
    """Keeps the GPU's original of a copied storage as its mirror, so its address stays valid."""
    if storage is not None and on_gpu is not None and storage not in _mirrors:
        _mirrors[storage] = _Mirror(on_gpu, bytes_of(storage).clone().untyped_storage())


def sync(operands: Iterable[Any]) -> None:
    """Copies a write on either side to the other side."""
    for operand in operands:
        if isinstance(operand, Tensor):
            _sync(device_tags.storage_of(operand))
        elif isinstance(operand, (list, tuple)):
            sync(operand)


def sync_all() -> None:
    with _lock:
        for storage in list(_mirrors):
            _sync(storage)


def give_to(move: Move) -> None:
    sync_all()
    for storage, mirror in _mirrors.items():
        move.pair(storage, mirror.on_gpu)


def forget() -> None:
    global _lock
    _lock = threading.RLock()
    _mirrors.clear()


def _sync(storage: UntypedStorage | None) -> None:
    if storage is None or storage not in _mirrors:
        return
    with _lock, internals.DisableTorchFunction():
        cpu, gpu, last = map(bytes_of, (storage, *_mirrors[storage]))
        if not len(cpu) == len(gpu) == len(last):  # after a resize the address is invalid anyway
            del _mirrors[storage]
            return
        internals.cuda_set_device(gpu.device.index)
        internals.cuda_synchronize()  # other libraries have streams of their own
        if not torch.equal(found := gpu.cpu(), last):
            cpu.copy_(last.copy_(found))
        elif not torch.equal(cpu, last):
            gpu.copy_(last.copy_(cpu))
