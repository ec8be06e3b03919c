"""The device as programs see it."""

from typing import Any

import torch


class Device(str):
    """A name such as "cuda:0" that also has a torch.device's attributes, and equals it."""

    __slots__ = ()

    @property
    def type(self) -> str:
        return self.partition(":")[0]

    @property
    def index(self) -> int | None:  # type: ignore[override]
        ordinal = self.partition(":")[2]
        return int(ordinal) if ordinal else None

    def __eq__(self, other: object) -> bool:
        return str(self) == (str(other) if isinstance(other, torch.device) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        """A checkpoint that holds one loads without AGA."""
        return torch.device, (str(self),)


CPU = Device("cpu")
# The CPU in place of a GPU. Tensors sent here move to the GPU when the job gets one.
STAND_IN = Device("cpu")


def means_gpu(device: object) -> bool:
    """Whether a `device` argument asks for the job's GPU."""
    if isinstance(device, torch.device):
        return device.type == "cuda"
    if isinstance(device, str):
        return device is STAND_IN or device.partition(":")[0] == "cuda"
    return isinstance(device, int)
