"""For programs that say "cuda" and leave the rest to AGA."""

import torch

from ._pytorch import internals

__all__ = ["get_raw_device"]


def get_raw_device(tensor: torch.Tensor) -> torch.device:
    """Where a tensor really is. In a program that can migrate, `tensor.device` says cuda:0."""
    with internals.DisableTorchFunction():
        return tensor.device
