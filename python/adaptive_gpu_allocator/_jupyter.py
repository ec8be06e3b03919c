"""The IPython extension in the kernels that `gpu_assigner kernel` installs."""

import contextlib
import ctypes
import os
import select
import signal
import threading
from collections.abc import Callable
from typing import Protocol

from . import _notices


class _Events(Protocol):
    def register(self, event: str, function: Callable[[object], None]) -> None: ...


class _Shell(Protocol):
    events: _Events


def load_ipython_extension(shell: _Shell) -> None:
    # Tell the interposer that an interrupt ends a wait for the GPU, and not the kernel.
    if be_interactive := getattr(ctypes.CDLL(None), "aga_gate_be_interactive", None):
        be_interactive()
    shell.events.register("pre_run_cell", _let_cell_tell_of_its_wait)
    _end_with_jupyter()


def _let_cell_tell_of_its_wait(_cell: object) -> None:
    _notices.forget("waiting")
    _notices.forget("no broker")


def _end_with_jupyter() -> None:
    """Ends the kernel if Jupyter crashes. ipykernel watches only its parent, the keeper."""
    with contextlib.suppress(AttributeError, KeyError, OSError, ValueError):
        jupyter = os.pidfd_open(int(os.environ["JPY_PARENT_PID"]))
        threading.Thread(target=_outlast, args=[jupyter], name="aga-jupyter", daemon=True).start()


def _outlast(process: int) -> None:
    ended = select.poll()
    ended.register(process, select.POLLIN)
    ended.poll()
    os.kill(os.getpid(), signal.SIGTERM)
