"""Makes CUDA's generators, which starts the driver. A job with no GPUs gets imitations."""

import functools
import secrets
import struct
from typing import Any

import torch

from ..._pytorch import internals
from ..._pytorch.device import means_gpu
from ..._pytorch.patching import Patches
from ..cuda import indices, members
from ..job.job import Job

_STATE = struct.Struct("<QQ")  # seed and offset, as PyTorch saves them
_Generator: Any = torch.Generator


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


def install(patches: Patches, job: Job) -> None:
    members.substitute(patches, internals.Generator, functools.partial(_new, job))
    if not job.has_gpus:
        patches.set(torch.cuda, "default_generators", (CudaGenerator(),))
        # Seeding and activation checkpointing ignore CUDA's generator until this flag is set.
        patches.set(torch.cuda, internals.CUDA_INITIALIZED.name, True)


def _new(job: Job, cls: type, device: Any = "cpu") -> torch.Generator:
    is_subclass = cls is not torch.Generator
    if means_gpu(device) and not job.is_retired:
        if not job.has_gpus:
            return CudaGenerator()
        job.need()
        indices.check(job, device)
    made: torch.Generator = _Generator.__new__(cls if is_subclass else _Generator, device)
    return made
