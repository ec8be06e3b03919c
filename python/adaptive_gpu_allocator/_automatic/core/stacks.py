"""Says whether a thread is in code that a move would break.

Such code remembers devices or storages in places that the heap scan cannot update.
"""

import functools
import sys
from types import CodeType, FrameType

from ..._pytorch import internals
from ..._pytorch.patching import Function

_UNSAFE_MODULES = (
    "copy",
    "pickle",
    "safetensors",
    *internals.UNSAFE_MODULES,
    "torch.autograd.function",
    "torch.autograd.graph",
    "torch.multiprocessing.reductions",
    "torch.nn.utils.clip_grad",
    "torch.optim.swa_utils",
    "torch.serialization",
    "torch.storage",
    "torch.utils.checkpoint",
)
_unsafe_code: set[CodeType] = set()


def unsafe(function: Function) -> Function:
    """Decorates a wrapper of unsafe C++ code, which has no frame of its own to recognise."""
    _unsafe_code.add(function.__code__)
    return function


def is_unsafe(frame: FrameType | None) -> bool:
    """Takes a thread's innermost frame."""
    while frame and not _is_unsafe_code(frame.f_code, frame.f_globals.get("__name__")):
        frame = frame.f_back
    return frame is not None or internals.forward_ad_level() >= 0


def is_unsafe_here() -> bool:
    """Also asks PyTorch, because the stack of an autograd thread shows none of its frames."""
    return bool(
        internals.current_graph_task_id() != -1
        or internals.are_transforms_active()
        or internals.count_dispatch_modes()
        or internals.tracing_state()
        or is_unsafe(sys._getframe())
    )


def is_in_dispatch() -> bool:
    """Whether this is a subclass's __torch_dispatch__(), which must see its parts' true devices.
    The mode is set aside there in a forward op, but not in an op of backward()."""
    is_excluded = internals.is_key_excluded  # no_dispatch() excludes the first key too
    return is_excluded(internals.PYTHON_SNAPSHOT_KEY) and is_excluded(internals.VIEW_KEY)


def _is_unsafe_code(code: CodeType, module: object) -> bool:
    return code in _unsafe_code or _is_unsafe_name(str(module), code.co_name)


@functools.cache
def _is_unsafe_name(module: str, function: str) -> bool:
    if module.startswith("torch.optim.") and function.startswith(internals.GROUPED_STEP_PREFIXES):
        return True  # they group tensors by their true device
    return f"{module}.".startswith(tuple(f"{each}." for each in _UNSAFE_MODULES))
