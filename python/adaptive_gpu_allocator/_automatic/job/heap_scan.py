"""Finds every live tensor, whoever holds it."""

import gc
import itertools
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from ..._pytorch import internals, vacating
from ..graphs import pending, retained

_WANTED = (Tensor, torch.nn.RNNBase, internals.NormBase)


class LiveTensors:
    """The tensors among some objects. Make and use it with torch functions disabled."""

    def __init__(self, objects: list[Any]) -> None:
        # isinstance() would wake lazy modules and proxies, by asking them for their class.
        is_wanted = map(_with_subclasses(_WANTED).__contains__, map(type, objects))
        found = list(itertools.compress(objects, is_wanted))
        self.recurrent = [each for each in found if isinstance(each, torch.nn.RNNBase)]
        self.norms = [each for each in found if isinstance(each, internals.NormBase)]
        tensors = map(_unwrapped, vacating.tensors_among(found))
        self.tensors = list(
            itertools.filterfalse(retained.is_receiver, filter(vacating.is_real, tensors))
        )

    def parameters(self) -> list[Tensor]:
        return [each for each in self.tensors if isinstance(each, torch.nn.Parameter)]


def scan_all() -> LiveTensors:
    return LiveTensors(_all_objects())


def scan_unless_graph_waits() -> LiveTensors | None:
    # A search of all objects takes a tenth of a second, but a new graph is among the young.
    if pending.any_awaits_backward(LiveTensors(gc.get_objects(0)).tensors):
        return None
    found = scan_all()
    return None if pending.any_awaits_backward(found.tensors) else found


def _with_subclasses(kinds: Collection[type]) -> set[type]:
    return set(kinds).union(*(_with_subclasses(type.__subclasses__(kind)) for kind in kinds))


def _unwrapped(tensor: Tensor) -> Tensor:
    """A transform such as vmap() may have left a wrapper behind."""
    while internals.is_functorch_wrapper(tensor):
        tensor = internals.unwrap_functorch(tensor)
    return tensor


def _all_objects() -> list[Any]:
    if not gc.get_freeze_count():
        return gc.get_objects()
    gc.collect()  # or the freeze below would keep garbage, and its memory, for ever
    gc.unfreeze()
    try:
        return gc.get_objects()
    finally:
        gc.freeze()
