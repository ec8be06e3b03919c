"""Puts the stand-in's tensors on the borrowed GPU for a while, where the job cannot move for good.

The code that prevents the move finds its tensors on the CPU again afterwards. Their twins keep the
addresses that were used meanwhile, so a CUDA graph that was captured can be replayed.
"""

import contextlib
from collections.abc import Iterator

from torch import Tensor

from ..._pytorch import internals
from ..._pytorch.moving import Move, is_plain
from ..core import loans, marks, threads
from ..core.threads import Halt
from . import census
from .state import State

_PATIENCE_SECONDS = 0.1  # for the other threads to stop


@contextlib.contextmanager
def on_borrowed_gpu(job: State) -> Iterator[None]:
    """Does nothing for a job that has borrowed no GPU."""
    if job.borrowed is None:
        yield
        return
    with threads.turn(), threads.others_halted(Halt.WHERE_SAFE, _PATIENCE_SECONDS):
        gpu = job.borrowed
        move = Move(gpu)
        with internals.DisableTorchFunction():
            tensors = list(filter(marks.has, census.take().tensors))
            storages = list(map(marks.storage_of, tensors))  # kept alive for the way back
        try:
            _send(tensors, move)
            job.gpu, job.borrowed, job.stands_in = gpu, None, False
            yield
        finally:
            job.gpu, job.borrowed, job.stands_in = None, gpu, True
            _bring_back(move)
            del storages
            if watch := threads.current():
                watch.step_in()  # a pass on the GPU may have done without the mode


def _send(tensors: list[Tensor], move: Move) -> None:
    for tensor in tensors:
        loans.lend(tensor, move.device)
    loans.hand_over(move)
    move.carry(tensors)


def _bring_back(move: Move) -> None:
    """A new tensor that has a graph stays on the GPU, where its gradient is wanted."""
    with internals.DisableTorchFunction():
        staged = move.moved
        move.undo()
        marks.add(staged)
        back = Move("cpu")
        loans.hand_over(back)
        for tensor in census.take().tensors:
            if tensor.device == move.device and not tensor.grad_fn and is_plain(tensor):
                twin = marks.storage_of(tensor)
                back.carry([tensor])
                marks.add(tensor)
                loans.adopt(marks.storage_of(tensor), twin)
