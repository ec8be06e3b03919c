"""Decides whether a process may migrate, and hands over to the explicit API.

A process that is left alone opens no handle, so the gate makes it wait for a GPU.
"""

import sys
import threading
from typing import TYPE_CHECKING

import torch

from .. import _variables
from .._notices import say
from .._pytorch import internals
from .waits import libraries

if TYPE_CHECKING:
    from .installation import Installation


_EXPLICIT_API = "adaptive_gpu_allocator.pytorch"

installation: "Installation | None" = None


def activate(earlier_maps: str) -> None:
    """Called once, at the end of `import torch`, with /proc/self/maps as it was before that."""
    if _has_opted_out() or not torch.version.cuda:
        return
    if obstacle := _obstacle() or _install():
        say(f"this program waits for a GPU when it needs one, and stays there: {obstacle}")
        # The driver will show one GPU. Keep PyTorch from asking NVML, which counts them all.
        setattr(torch.cuda, internals.NVML_DEVICE_COUNT.name, lambda: -1)
    elif installation and (library := libraries.foreign_among(earlier_maps)):
        installation.note_foreign_library(library)


def _install() -> str | None:
    """Returns why migration cannot start, or None."""
    global installation
    try:
        internals.check_for_migration()
        from .installation import Installation

        installation = Installation()
    except internals.MissingSymbolError as error:
        return str(error)
    except (AttributeError, ImportError, KeyError) as error:
        return f"migration does not support this build of PyTorch ({error})"
    return None


def retire() -> None:
    global installation
    if installation:
        installation.remove()
        installation = None


def _has_opted_out() -> bool:
    return (
        _EXPLICIT_API in sys.modules
        or _variables.is_on("AGA_DISABLED")
        or _variables.is_on("AGA_USE_RESTART")
        or _variables.job_has_several_gpus()
    )


def _obstacle() -> str | None:
    if not internals.OLDEST <= internals.VERSION <= internals.NEWEST:
        return f"migration does not support PyTorch {torch.__version__}"
    if threading.current_thread() is not threading.main_thread():
        return "it imports PyTorch outside its main thread"
    return None
