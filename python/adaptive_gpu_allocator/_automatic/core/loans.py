"""Twins on the GPU of the stand-in's storages, for a job that has borrowed one and cannot move yet.

Nothing reports a write through an address, so each side is compared with what they last agreed on.
When the job moves, a twin takes its storage's place, and its address stays good.
"""

import threading
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from ..._pytorch import internals
from ..._pytorch.moving import Move, bytes_of, is_plain, view_like
from . import marks


class _Loan(NamedTuple):
    twin: UntypedStorage
    agreed: UntypedStorage


_loans: weakref.WeakKeyDictionary[UntypedStorage, _Loan] = weakref.WeakKeyDictionary()
_lock = threading.RLock()


def lend(tensor: Tensor, gpu: torch.device) -> Tensor:
    """Returns the same elements on the GPU, outside autograd."""
    with _lock, internals.DisableTorchFunction():
        storage = marks.storage_of(tensor)
        if storage is None or not is_plain(tensor):
            return tensor.detach().to(gpu)
        _reconcile(storage)
        if storage not in _loans:
            data = bytes_of(storage)
            _loans[storage] = _Loan(data.to(gpu).untyped_storage(), data.clone().untyped_storage())
        return view_like(tensor, _loans[storage].twin)


def adopt(storage: UntypedStorage | None, twin: UntypedStorage | None) -> None:
    """For a storage that has just been copied from the GPU, where its address must stay good."""
    if storage is not None and twin is not None and storage not in _loans:
        _loans[storage] = _Loan(twin, bytes_of(storage).clone().untyped_storage())


def reconcile(operands: Iterable[Any]) -> None:
    """Carries a write on either side over to the other."""
    for operand in operands:
        if isinstance(operand, Tensor):
            _reconcile(marks.storage_of(operand))
        elif isinstance(operand, (list, tuple)):
            reconcile(operand)


def reconcile_all() -> None:
    with _lock:
        for storage in list(_loans):
            _reconcile(storage)


def hand_over(move: Move) -> None:
    reconcile_all()
    for storage, loan in _loans.items():
        move.pair(storage, loan.twin)


def forget() -> None:
    global _lock
    _lock = threading.RLock()
    _loans.clear()


def _reconcile(storage: UntypedStorage | None) -> None:
    if storage is None or storage not in _loans:
        return
    with _lock, internals.DisableTorchFunction():
        here, there, agreed = map(bytes_of, (storage, *_loans[storage]))
        if not len(here) == len(there) == len(agreed):  # resized, which voids an address anyway
            del _loans[storage]
            return
        internals.cuda_set_device(there.device.index)
        internals.cuda_synchronize()  # other libraries have streams of their own
        if not torch.equal(found := there.cpu(), agreed):
            here.copy_(agreed.copy_(found))
        elif not torch.equal(here, agreed):
            there.copy_(agreed.copy_(here))
