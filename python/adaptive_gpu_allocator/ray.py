"""Ray's tasks, actors and Tune trials as jobs of their node's broker. See docs/guide/ray.md."""

import functools
from typing import Any, Literal

from ._ray import wrappers
from ._ray.node import JobError
from ._ray.options import agarun_options

__all__ = ["JobError", "with_adaptive_gpu"]


def with_adaptive_gpu(
    trainable_or_function: Any = None,
    gpus: float | Literal["auto"] = "auto",
    mem: int | str | None = None,
    device: str = "any",
) -> Any:
    """Returns a function or class to give to `ray.remote` or `tune.Tuner` in place of this one.

    Each call of the function, or instance of the class, is a job. `gpus`, `mem` (bytes, or a size
    such as "10G") and `device` are agarun's options. Given only those, it returns a decorator.
    """
    options = agarun_options(gpus, mem, device)
    if trainable_or_function is None:
        return functools.partial(wrappers.wrap, options=options)
    return wrappers.wrap(trainable_or_function, options)
