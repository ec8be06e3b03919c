"""libaga through ctypes. include/aga.h says what each call does."""

import ctypes
import functools
import os
import sys
from pathlib import Path

_LIBRARY = "libaga.so.0"
_FOREVER = -1
_LONGEST_TIMEOUT_MS = 2**31 - 1
_LONGEST_REPORT = 1e6  # seconds
_TEXT_SIZE = 512


class AgaError(RuntimeError):
    """A call of libaga failed."""


class BusyError(AgaError):
    """No GPU is free now."""


class TimedOutError(AgaError):
    """No GPU came in time."""


class WaitInterruptedError(AgaError):
    """A signal arrived."""


class RefusedError(AgaError):
    """The request can never be met."""


class NoBrokerError(AgaError):
    """The broker cannot be reached."""


class NoDeviceError(AgaError):
    """CUDA does not show that GPU to this process."""


_ERRORS = {
    -1: BusyError,
    -2: TimedOutError,
    -3: WaitInterruptedError,
    -4: RefusedError,
    -5: NoBrokerError,
    -8: NoDeviceError,
}


@functools.cache
def _library() -> ctypes.CDLL:
    # An editable install keeps what was built in a second folder.
    for folder in sys.modules[__name__.rpartition(".")[0]].__path__:
        if (path := Path(folder, _LIBRARY)).exists():
            library = ctypes.CDLL(str(path))
            library.aga_last_error.restype = ctypes.c_char_p
            # Looked up now: a thread calls it while another may hold the dynamic loader's lock.
            library.aga_acquire.restype = ctypes.c_int
            return library
    raise ImportError(f"{_LIBRARY} is missing from the package; install AGA with pip or CMake")


def _call(function: str, *arguments: object) -> int:
    result: int = getattr(_library(), function)(*arguments)
    if result < 0:
        raise _ERRORS.get(result, AgaError)(_library().aga_last_error().decode(errors="replace"))
    return result


def cuda_ordinal(uuid: str) -> int:
    return _call("aga_cuda_ordinal", uuid.encode())


class Handle:
    """Never closed: the broker frees a process's GPU only once the driver has let go of it."""

    def __init__(self, name: str) -> None:
        self._aga = ctypes.c_void_p()
        _call("aga_open", ctypes.byref(self._aga), os.fsencode(name))

    def set_memory(self, size: int) -> None:
        _call("aga_set_memory", self._aga, ctypes.c_uint64(min(size, 2**64 - 1)))

    def set_on(self, cards: str) -> None:
        _call("aga_set_on", self._aga, cards.encode())

    def set_movable(self, movable: bool) -> None:
        _call("aga_set_movable", self._aga, int(movable))

    def try_acquire(self) -> bool:
        try:
            _call("aga_try_acquire", self._aga)
        except BusyError:
            return False
        return True

    def acquire(self, seconds: float | None) -> None:
        timeout = _FOREVER if seconds is None else max(0, round(seconds * 1000))
        _call("aga_acquire", self._aga, timeout if timeout <= _LONGEST_TIMEOUT_MS else _FOREVER)

    def enqueue(self) -> None:
        _call("aga_enqueue", self._aga)

    def should_move(self) -> bool:
        return bool(_call("aga_should_move", self._aga))

    def descriptor(self) -> int:
        return _call("aga_fd", self._aga)

    def decline_move(self) -> None:
        _call("aga_decline_move", self._aga)

    def report_step(self, seconds: float) -> None:
        _call("aga_report_step", self._aga, ctypes.c_double(min(seconds, _LONGEST_REPORT)))

    def report_move(self, seconds: float) -> None:
        _call("aga_report_move", self._aga, ctypes.c_double(min(seconds, _LONGEST_REPORT)))

    def report_memory(self, size: int) -> None:
        _call("aga_report_memory", self._aga, ctypes.c_uint64(size))

    def release(self) -> None:
        _call("aga_release", self._aga)

    def must_stay(self) -> bool:
        return bool(_call("aga_must_stay", self._aga))

    def gpu_uuid(self) -> str:
        return self._text("aga_gpu_uuid", 0)

    def describe(self) -> str:
        return self._text("aga_describe")

    def _text(self, function: str, *arguments: object) -> str:
        text = ctypes.create_string_buffer(_TEXT_SIZE)
        _call(function, self._aga, *arguments, text, ctypes.c_size_t(_TEXT_SIZE))
        return text.value.decode(errors="replace")
