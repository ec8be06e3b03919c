"""Repeats a draw on the CPU for a job that is now on a GPU, so that it gets the same numbers."""

import copy
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._pytorch import internals
from ..core import device_tags
from ..job.job import Job
from ..ops.operand_copies import OperandCopies
from .draw_calls import Call

_OVERLAPS = 1  # at::MemOverlap::Yes


def on_cpu(job: Job, call: Call, draw: Callable[[Job, Call], Any]) -> Any:
    """Copies the operands to a stand-in, and the results and writes back."""
    stand_in = copy.copy(job)
    stand_in.gpu, stand_in.stands_in, stand_in.has_gpus = None, True, False
    stand_in.memory_limit = sys.maxsize
    copies = OperandCopies()

    def send(tensor: Tensor) -> Tensor:
        return copies.add(tensor, _copy_to_stand_in(tensor)) if tensor.is_cuda else tensor

    def fetch(tensor: Tensor) -> Tensor:
        if (operand := copies.operand_for(tensor)) is not None:
            return operand
        if tensor.is_leaf:  # a factory's result, which must stay a leaf
            return tensor.detach().to(job.gpu).requires_grad_(tensor.requires_grad)
        return tensor.to(job.gpu)

    args, kwargs = internals.tree_map_only(Tensor, send, (call.args, call.kwargs))
    result = draw(stand_in, Call(call.usual, call.func, args, kwargs))
    copies.write_back(internals.tree_leaves(result))
    return internals.tree_map_only(Tensor, fetch, result)


def _copy_to_stand_in(tensor: Tensor) -> Tensor:
    """Keeps the strides, since they decide which element gets which number."""
    if internals.internal_overlap(tensor) == _OVERLAPS:
        result = tensor.cpu()
    else:
        layout = tensor.shape, tensor.stride()
        result = torch.empty_strided(*layout, dtype=tensor.dtype, device="cpu").copy_(tensor)
    device_tags.add(result)
    return result
