"""Random draws on a device.

The state stays where PyTorch keeps it, as a CUDA generator's seed and offset, so seeding, saving
and restoring need no help. Each draw advances the offset and runs on a CPU generator of its own,
seeded from the two. The numbers are not those of a real GPU, nor those of the CPU.
"""

import hashlib
import struct
import threading

import torch

OFFSET_STEP = 4  # PyTorch insists on multiples of this

_lock = threading.Lock()


def for_draw(device: int, generator: torch.Generator | None) -> torch.Generator:
    if generator is None:
        generator = torch.cuda.default_generators[device]
    elif generator.device.type != "cuda":
        raise RuntimeError(
            f"Expected a 'cuda' device type for generator but found '{generator.device.type}'"
        )
    with _lock:
        offset = generator.get_offset()
        generator.set_offset(offset + OFFSET_STEP)
    digest = hashlib.blake2b(struct.pack("<QQ", generator.initial_seed(), offset), digest_size=8)
    return torch.Generator().manual_seed(int.from_bytes(digest.digest(), "little"))
