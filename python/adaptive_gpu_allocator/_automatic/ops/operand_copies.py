"""Keeps a call's effects on its operands, when the call runs on copies on another device."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..._pytorch import internals


class _Copy(NamedTuple):
    operand: Tensor
    copy: Tensor
    version: int  # of the copy, before the call
    node: object  # the copy's grad_fn, before the call


class OperandCopies:
    def __init__(self) -> None:
        self._copies: list[_Copy] = []

    @property
    def operands(self) -> list[Tensor]:
        return [each.operand for each in self._copies]

    def add(self, operand: Tensor, copy: Tensor) -> Tensor:
        """Call this before the op runs. Returns the copy."""
        self._copies.append(_Copy(operand, copy, _version_of(copy), copy.grad_fn))
        return copy

    def operand_for(self, result: Tensor) -> Tensor | None:
        """An op in place returns a copy, where the program expects its own operand."""
        return next((each.operand for each in self._copies if each.copy is result), None)

    def write_back(self, results: Sequence[object] = ()) -> None:
        """Repeats on each operand the write to its copy, in the autograd graph too.

        An inference tensor has no version, so it counts as written if it is among `results`.
        """
        for operand, copy, version, node in self._copies:
            is_returned = copy.is_inference() and any(each is copy for each in results)
            if copy is not operand and (is_returned or _version_of(copy) != version):
                with torch.set_grad_enabled(copy.grad_fn is not node):
                    if operand.shape != copy.shape:
                        operand.resize_(copy.shape)
                    operand.copy_(copy)


def _version_of(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else internals.version_of(tensor)
