"""Random draws on the stand-in, which must leave the CPU's generator as a GPU would.

The state is a CUDA generator's seed and offset, so it is saved and restored alike on both sides.
Many ops take no generator, so the CPU's is borrowed for each draw, under a lock.
"""

import hashlib
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _device as default_device

from .._pytorch.device import means_gpu
from .._pytorch.patching import Function
from .._pytorch.steering import Arguments, Keywords
from . import handlers, marks
from .job import Job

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


def draw(
    usual: handlers.Handler, job: Job, func: Function, args: Arguments, kwargs: Keywords
) -> Any:
    device = handlers.named_device(func, kwargs)
    if means_gpu(device):
        job.need()
    if not job.stands_in:
        return usual(job, func, args, kwargs)
    is_made = device is not None or func in default_device._device_constructors()
    if not (means_gpu(device) if is_made else marks.any_in((*args, *kwargs.values()))):
        return on_host(lambda: usual(job, func, args, kwargs))
    given = [each for each in (*args, *kwargs.values()) if _is_cuda_generator(each)]
    if given:
        args = tuple(None if each is given[0] else each for each in args)
        kwargs = {key: None if each is given[0] else each for key, each in kwargs.items()}
    generator = given[0] if given else torch.cuda.default_generators[0]
    return on_stand_in(lambda: usual(job, func, args, kwargs), generator)


def _is_cuda_generator(value: object) -> bool:
    return isinstance(value, torch.Generator) and value.device.type == "cuda"
