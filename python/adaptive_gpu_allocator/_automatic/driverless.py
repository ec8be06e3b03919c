"""CUDA's generators for a job with no GPUs, where the driver refuses to start."""

import secrets
import struct
from typing import Any

import torch

from .._pytorch.device import means_gpu
from .._pytorch.patching import Patches

_STATE = struct.Struct("<QQ")  # seed and offset, as PyTorch saves them
_Generator = torch.Generator


class CudaGenerator(torch.Generator):
    device = torch.device("cuda", 0)
    _offset = 0

    def manual_seed(self, seed: int) -> torch.Generator:
        self._offset = 0
        return super().manual_seed(seed)

    def seed(self) -> int:
        return self.manual_seed(secrets.randbits(63)).initial_seed()

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> torch.Generator:
        self._offset = offset
        return self

    def get_state(self) -> torch.Tensor:
        state = _STATE.pack(self.initial_seed(), self._offset)
        return torch.tensor(list(state), dtype=torch.uint8, device="cpu")

    def set_state(self, state: torch.Tensor) -> torch.Generator:
        seed, offset = _STATE.unpack(bytes(state.tolist()))
        return self.manual_seed(seed).set_offset(offset)


class _EitherKind(type(torch.Generator)):  # type: ignore[misc]
    def __call__(cls, device: Any = "cpu") -> torch.Generator:
        return CudaGenerator() if means_gpu(device) else _Generator(device)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _Generator)


def install(patches: Patches) -> None:
    patches.set(torch, "Generator", _EitherKind("Generator", (_Generator,), {}))
    patches.set(torch.cuda, "default_generators", (CudaGenerator(),))
    # Seeding and activation checkpointing pass CUDA's generator by until then.
    patches.set(torch.cuda, "_initialized", True)
