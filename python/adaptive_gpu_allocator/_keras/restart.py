"""The program's side of agarun's restart protocol.

Trainings are numbered in the order in which they begin, which is the same in both runs. Each has
one checkpoint, written when it ends on the CPU or when the program leaves for the GPU.
"""

import hashlib
import itertools
import multiprocessing
import os
import pickle
import sys
import threading
from pathlib import Path
from typing import Any, Protocol

from .. import _variables
from .._notices import say

Checkpoint = dict[str, Any]


class Training(Protocol):
    def is_resumable(self) -> bool:
        """Whether a checkpoint of this moment would lose and repeat nothing."""

    def checkpoint(self) -> Checkpoint: ...


class Run:
    """One run of the program: the first, on the CPU, or one with its GPU."""

    def __init__(self) -> None:
        self._folder = os.environ.get("AGA_CHECKPOINT_DIR", "")
        self._notice = os.environ.get("AGA_RESTART_FILE", "")
        self._is_on = _variables.is_on("AGA_USE_RESTART") and bool(self._folder and self._notice)
        self._has_gpu = _variables.is_set("AGA_GPU_UUIDS")
        self._may_leave = not self._has_gpu and _variables.requested_device() != "cpu"
        # The programs of a job's shell script share the folder.
        self._program = hashlib.sha256(os.fsencode("\0".join(sys.argv))).hexdigest()[:16]
        self._numbers = itertools.count()
        self._open: dict[Training, Path] = {}

    @property
    def is_restartable(self) -> bool:
        """Only the main thread of the main process can choose the exit status."""
        is_main = threading.current_thread() is threading.main_thread()
        return self._is_on and is_main and multiprocessing.parent_process() is None

    @property
    def trainings(self) -> list[Training]:
        return list(self._open)

    def begin(self, training: Training) -> Checkpoint | None:
        """Returns what the first run saved for this training."""
        path = Path(self._folder, f"keras-{self._program}-{next(self._numbers)}.pickle")
        self._open[training] = path
        return pickle.loads(path.read_bytes()) if self._has_gpu and path.exists() else None

    def end(self, training: Training) -> None:
        """The second run needs the outcome, for whatever the program does with it."""
        path = self._open.pop(training, None)
        if path and self._may_leave and training.is_resumable():
            self._save(training, path)
        elif path:
            self.stay()

    def stay(self) -> None:
        """Gives up on the GPU, for work that a second run would have to do again."""
        self._may_leave = False

    def wants_to_leave(self) -> bool:
        return self._may_leave and Path(self._notice).exists()

    def leave_if_possible(self) -> None:
        if not all(training.is_resumable() for training in self._open):
            return
        for training, path in self._open.items():
            self._save(training, path)
        if self._may_leave:
            self._open.clear()  # so that clean-up code on the way out saves nothing more
            raise SystemExit(os.EX_TEMPFAIL)

    def _save(self, training: Training, path: Path) -> None:
        try:
            with path.open("wb") as file:
                pickle.dump(training.checkpoint(), file, pickle.HIGHEST_PROTOCOL)
        except OSError as error:
            say(f"staying on the CPU: cannot save a checkpoint: {error}")
            self.stay()


run = Run()
