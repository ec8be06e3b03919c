"""Puts the stand-in's tensors on the borrowed GPU for a while, when the job cannot move yet.

The code that prevents the move finds its tensors on the CPU again afterwards. Their mirrors keep
the addresses that were used meanwhile, so a captured CUDA graph can be replayed.
"""

import contextlib
from collections.abc import Iterator

from torch import Tensor

from ..._pytorch import internals
from ..._pytorch.moving import Move, is_plain
from ..core import device_tags, mirrors, threads
from ..core.threads import Halt
from . import heap_scan
from .state import State

_HALT_SECONDS = 0.1  # for the other threads to stop


@contextlib.contextmanager
def on_borrowed_gpu(job: State) -> Iterator[None]:
    """Does nothing for a job that has borrowed no GPU."""
    if job.borrowed is None:
        yield
        return
    with threads.move_lock(), threads.others_halted(Halt.WHERE_SAFE, _HALT_SECONDS):
        gpu = job.borrowed
        move = Move(gpu)
        with internals.DisableTorchFunction():
            tensors = list(filter(device_tags.has, heap_scan.scan_all().tensors))
            storages = list(map(device_tags.storage_of, tensors))  # kept alive for the way back
        try:
            _send(tensors, move)
            job.gpu, job.borrowed, job.stands_in = gpu, None, False
            yield
        finally:
            job.gpu, job.borrowed, job.stands_in = None, gpu, True
            _bring_back(move)
            del storages
            if watch := threads.current():
                watch.enable()  # a pass on the GPU may have done without the mode


def _send(tensors: list[Tensor], move: Move) -> None:
    for tensor in tensors:
        mirrors.mirror_of(tensor, move.device)
    mirrors.give_to(move)
    move.carry(tensors)


def _bring_back(move: Move) -> None:
    """A new tensor that has a graph stays on the GPU, where its gradient is wanted."""
    with internals.DisableTorchFunction():
        staged = move.moved
        move.undo()
        device_tags.add(staged)
        back = Move("cpu")
        mirrors.give_to(back)
        for tensor in heap_scan.scan_all().tensors:
            if tensor.device == move.device and not tensor.grad_fn and is_plain(tensor):
                mirror = device_tags.storage_of(tensor)
                back.carry([tensor])
                device_tags.add(tensor)
                mirrors.adopt(device_tags.storage_of(tensor), mirror)
