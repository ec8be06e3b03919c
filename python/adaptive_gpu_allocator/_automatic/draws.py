"""Random draws on the stand-in, which must leave the CPU's generator as a GPU would.

The state is a CUDA generator's seed and offset, so it is saved and restored alike on both sides.
Many ops take no generator, so the CPU's is borrowed for each draw, under a lock.
"""

import hashlib
import threading
from collections.abc import Callable
from typing import Any

import torch

_OFFSET_STEP = 4  # PyTorch insists on multiples of this

# Functions written in Python, whose inner calls a mode does not see.
_DRAWING = (
    "dropout",
    "fractional_max_pool",
    "gumbel_softmax",
    "kaiming_",
    "lobpcg",
    "lowrank",
    "multi_head_attention_forward",
    "orthogonal_",
    "trunc_normal_",
    "xavier_",
)

_lock = threading.RLock()


def forget_parent() -> None:
    global _lock
    _lock = threading.RLock()


def may_draw(func: object) -> bool:
    name = getattr(func, "__name__", "").partition(".")[0]
    if name.startswith("__"):
        return False
    op = getattr(torch.ops.aten, name, None)
    overloads = [getattr(op, each) for each in op.overloads()] if hasattr(op, "overloads") else []  # type: ignore[union-attr]
    is_seeded = any(torch.Tag.nondeterministic_seeded in each.tags for each in overloads)
    return is_seeded or any(part in name for part in _DRAWING)


def on_host(draw: Callable[[], Any]) -> Any:
    with _lock:
        return draw()


def on_stand_in(draw: Callable[[], Any], generator: torch.Generator) -> Any:
    host = torch.default_generator
    with _lock:
        offset = generator.get_offset()
        digest = hashlib.sha256(f"{generator.initial_seed()} {offset}".encode()).digest()
        state = host.get_state()
        host.manual_seed(int.from_bytes(digest[:8], "little"))
        try:
            return draw()
        finally:
            host.set_state(state)
            generator.set_offset(generator.get_offset() + _OFFSET_STEP)
