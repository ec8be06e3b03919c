"""Answers the gate when another library takes a GPU that the job does not hold.

src/preload/claims.h has the gate's side, which then keeps that GPU until the process ends.
"""

import atexit
import contextlib
import ctypes
import enum
import functools
import os
import sys

from ..._notices import say_once
from ..._pytorch.patching import Patches
from ..job.job import Job

_Handler = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_char_p, ctypes.c_bool)
_StayTest = ctypes.CFUNCTYPE(ctypes.c_bool)
_NO_DEVICE = -1

# Missing if something has dropped the interposer from LD_PRELOAD.
_register = getattr(ctypes.CDLL(None), "aga_gate_handle_claims", None)
_handlers: list[object] = []  # never freed, since a thread may be running a handler


class _Answer(enum.IntEnum):
    GO_ON = 0
    REFUSE = 1
    INTERRUPT = 2


def install(patches: Patches, job: Job) -> None:
    if _register and job.has_gpus:
        _handlers.append(_Handler(functools.partial(_answer, job)))
        _handlers.append(_StayTest(lambda: bool(job.granted and job.must_stay)))
        _register(*_handlers[-2:], ctypes.pythonapi.PyGILState_GetThisThreadState)
        atexit.register(stop)  # a thread that calls into an exiting Python would hang


def stop() -> None:
    if _register:
        _register(None, None, ctypes.pythonapi.PyGILState_GetThisThreadState)


def are_noticed() -> bool:
    return _register is not None


def _answer(job: Job, device: int, library: bytes | None, is_from_runtime: bool) -> int:
    """Catches every exception, since none can pass through the library's C code.

    A plain refusal might make the library fall back to the CPU, so an exit ends the process here.
    """
    try:
        _get_gpu_for(job, device, library, is_from_runtime)
    except KeyboardInterrupt:
        return _Answer.INTERRUPT
    except SystemExit as end:
        _exit(end.code)
    except Exception as error:
        say_once("claim", str(error))
        return _Answer.REFUSE
    return _Answer.GO_ON


def _get_gpu_for(job: Job, device: int, library: bytes | None, is_from_runtime: bool) -> None:
    reason = f"{_name(library)} uses a GPU"
    if device == _NO_DEVICE:
        if job.stands_in:
            job.demand(reason)
        return
    try:
        if is_from_runtime:  # a move onto the GPU would need the runtime's locks
            job.choose_gpu(device, reason)
        else:
            job.demand_gpu(device, reason)
    except RuntimeError:
        # If the job cannot leave another GPU, the gate gives the library that one.
        if library is None or job.granted is None or job.granted.index == device:
            raise


def _name(library: bytes | None) -> str:
    if library is None:
        return "C++ code"
    is_named = library and not library.startswith((b"libffi", b"_ctypes", b"_cffi"))
    return os.fsdecode(library) if is_named else "a call of NVIDIA's libraries"


def _exit(code: object) -> None:
    """Ends the process at once, as the gate does when --max-wait has passed."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(code if isinstance(code, int) else int(code is not None))
