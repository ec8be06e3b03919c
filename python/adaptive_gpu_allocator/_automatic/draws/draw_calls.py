"""Recognises the calls of PyTorch that may draw random numbers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._pytorch import internals
from ..._pytorch.device import means_gpu
from ..._pytorch.patching import Function
from ..._pytorch.steering import Arguments, Keywords
from ..core import device_tags
from ..job.job import Job
from ..ops import handlers, transfers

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


def may_draw(func: object) -> bool:
    name = getattr(func, "__name__", "").partition(".")[0]
    if name.startswith("__"):
        return False
    op = getattr(torch.ops.aten, name, None)
    overloads = [getattr(op, each) for each in op.overloads()] if hasattr(op, "overloads") else []  # type: ignore[union-attr]
    is_seeded = any(torch.Tag.nondeterministic_seeded in each.tags for each in overloads)
    return is_seeded or any(part in name for part in _DRAWING)


class Call:
    """A call that may draw, and the handler that it would get otherwise."""

    def __init__(
        self, usual: handlers.Handler, func: Function, args: Arguments, kwargs: Keywords
    ) -> None:
        self.usual, self.func, self.args, self.kwargs = usual, func, args, kwargs
        given = (each for each in (*args, *kwargs.values()) if isinstance(each, torch.Generator))
        self.generator: torch.Generator | None = next(given, None)

    def run(self, job: Job) -> Any:
        return self.usual(job, self.func, self.args, self.kwargs)

    def run_unless_it_draws(self, generator: torch.Generator, run: Callable[[], Any]) -> list[Any]:
        """Returns [result] if the call draws nothing. Otherwise undoes the draw and returns [].

        A call that writes in place cannot be undone, so it is not tried.
        """
        name = getattr(self.func, "__name__", "").partition(".")[0]
        writes = name.endswith("_") or self.kwargs.get("inplace")
        if writes and self.kwargs.get("training", True):
            return []
        offset = generator.get_offset()
        result = run()
        if generator.get_offset() == offset:
            return [result]
        generator.set_offset(offset)
        return []

    def is_for_gpu(self) -> bool:
        device = transfers.named_device(self.func, self.kwargs)
        is_made = self.func in internals.device_constructors() and "out" not in self.kwargs
        if device is not None or is_made:
            return means_gpu(device)
        operands = (
            each for each in (*self.args, *self.kwargs.values()) if isinstance(each, Tensor)
        )
        return any(each.is_cuda or device_tags.has(each) for each in operands)

    def without_generator(self) -> "Call":
        if self.generator is None:
            return self
        args = tuple(None if each is self.generator else each for each in self.args)
        kwargs = {
            key: None if each is self.generator else each for key, each in self.kwargs.items()
        }
        return Call(self.usual, self.func, args, kwargs)

    def aimed_at(self, gpu: torch.device | None) -> Keywords:
        is_made = means_gpu(transfers.named_device(self.func, self.kwargs))
        return {**self.kwargs, "device": gpu} if is_made else self.kwargs
