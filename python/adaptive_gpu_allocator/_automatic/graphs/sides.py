"""Tells the nodes that the program put on the host from those on "cuda"."""

from typing import Any

import torch
from torch import Tensor

from ..core import device_tags
from .accumulators import is_accumulator

# Whether a node's gradients are on the host, where that does not follow from the nodes after it.
IS_HOST = f"{__name__}.is_host"

# The nodes of PyTorch's own transfers, and which of their edges leads to the source.
_TRANSFERS = {"ToCopyBackward0": 0, "CopyBackwards": 1}


def is_on_host(tensor: Tensor) -> bool:
    return not (tensor.is_cuda or device_tags.has(tensor))


def inputs_of(node: Any, is_host: bool) -> list[tuple[Any, bool]]:
    """Returns the nodes that its edges lead to, and whether each is on the host."""
    targets = [target for target, _ in node.next_functions]
    return [(each, _is_host(node, is_host, i, each)) for i, each in enumerate(targets) if each]


def _is_host(node: Any, is_host: bool, edge: int, target: Any) -> bool:
    if is_accumulator(target):
        return is_on_host(target.variable)
    if IS_HOST in target.metadata:
        return bool(target.metadata[IS_HOST])
    return bool(node.metadata.get(device_tags.SOURCE_IS_HOST, is_host))


def note_transfer(node: Any) -> None:
    """For a node that was made on a GPU. A transfer sends a gradient to where its source was."""
    edge = _TRANSFERS.get(type(node).__name__)
    if edge is not None and (source := node.next_functions[edge][0]):
        sent = node(torch.empty(0, device="cpu"))
        source.metadata[IS_HOST] = not (sent[edge] if edge else sent).is_cuda
