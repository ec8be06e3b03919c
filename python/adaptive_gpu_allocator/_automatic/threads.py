"""Watches every thread's calls of PyTorch, so that one thread can stop the others for a move."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from .._pytorch.patching import Function, Patches

_POLL_SECONDS = 0.001


class Watch(TorchFunctionMode):
    """One thread's state. A subclass counts `calls`, and calls give_way() while `halt` is set."""

    def __init__(self) -> None:
        super().__init__()
        self.calls = 0  # of PyTorch, under way
        self.passes = 0  # forward or backward, likewise
        self.halt = False
        self.is_parked = False
        self.is_out = True

    @property
    def may_be_using_tensors(self) -> bool:
        return not self.is_parked and (self.is_out or self.calls + self.passes > 0)

    def give_way(self) -> None:
        if self.calls == 1 and not self.passes:  # an outer call must finish first
            with turn():
                self.halt = False

    def step_in(self) -> None:
        if self.is_out:
            modes = _get_current_function_mode_stack()
            # The mode behind torch.set_default_device() insists on the bottom.
            modes.insert(sum(isinstance(mode, DeviceContext) for mode in modes[:1]), self)
            _replace_modes(modes)
            self.is_out = False

    def step_out(self) -> None:
        if not self.is_out:
            self.is_out = True
            _replace_modes(
                [mode for mode in _get_current_function_mode_stack() if mode is not self]
            )


class _Local(threading.local):
    watch: Watch | None = None


_local = _Local()
_watches: set[Watch] = set()
_lock = threading.RLock()


def current() -> Watch | None:
    return _local.watch


def install(patches: Patches, new_watch: Callable[[], Watch]) -> None:
    _begin(new_watch())
    patches.wrap(threading.Thread, "_bootstrap_inner", _run_thread, new_watch)


def forget_parent() -> None:
    global _lock
    _lock = threading.RLock()
    _watches.intersection_update([current()])
    for watch in _watches:
        watch.halt = False


@contextlib.contextmanager
def watched() -> Iterator[None]:
    """PyTorch sets a mode aside while it handles a call. This brings ours back."""
    watch = current()
    if watch is None or watch.is_out or watch in _get_current_function_mode_stack():
        yield
    else:
        with watch:
            yield


@contextlib.contextmanager
def calling() -> Iterator[None]:
    """Holds moves off, as a call of PyTorch does."""
    watch = current() or Watch()
    watch.calls += 1
    try:
        if watch.halt:
            watch.give_way()
        yield
    finally:
        watch.calls -= 1


@contextlib.contextmanager
def turn() -> Iterator[None]:
    """The right to change the job's device. A thread that waits for it is in nobody's way."""
    watch = current() or Watch()
    watch.is_parked = True
    try:
        with _lock:
            watch.is_parked = False
            yield
    finally:
        watch.is_parked = False


@contextlib.contextmanager
def others_halted(patience: float) -> Iterator[bool]:
    """Yields whether every other thread stopped in time. The caller has the turn."""
    others = _watches - {current()}
    for watch in others:
        watch.halt = True
    try:
        yield _wait_for(others, time.monotonic() + patience)
    finally:
        for watch in others:
            watch.halt = False


def _wait_for(watches: set[Watch], deadline: float) -> bool:
    while any(watch.may_be_using_tensors for watch in watches & _watches):
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def _begin(watch: Watch) -> None:
    _local.watch = watch
    watch.step_in()
    # The first call waits for any move that began without knowing of this thread.
    _watches.add(watch)
    watch.halt = True


def _run_thread(new_watch: Callable[[], Watch], original: Function, *args: Any) -> None:
    watch = new_watch()
    _begin(watch)
    try:
        original(*args)
    finally:
        _watches.discard(watch)
        watch.step_out()


def _replace_modes(modes: list[Any]) -> None:
    while torch._C._len_torch_function_stack():
        torch._C._pop_torch_function_stack()
    for mode in modes:
        torch._C._push_on_torch_function_stack(mode)
