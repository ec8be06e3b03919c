"""Which side drew which part of each random stream. A part that is drawn again must be drawn there.

A CUDA generator's state is a seed and an offset, which names a place in the stream of that seed.
"""

import torch


class DrawRecord:
    def __init__(self) -> None:
        self._on_cpu: dict[int, list[range]] = {}  # by seed
        self._gpu_reached: dict[int, int] = {}  # by seed: the GPU drew the rest up to this offset
        self.may_repeat = False  # whether draws on the GPU must be watched for a repeat

    def is_the_cpus(self, generator: torch.Generator) -> bool:
        offset = generator.get_offset()
        return any(offset in part for part in self._on_cpu.get(generator.initial_seed(), ()))

    def is_the_gpus(self, generator: torch.Generator) -> bool:
        reached = self._gpu_reached.get(generator.initial_seed(), 0)
        return generator.get_offset() < reached and not self.is_the_cpus(generator)

    def note_cpu(self, seed: int, drawn: range) -> None:
        parts = self._on_cpu.setdefault(seed, [])
        if parts and parts[-1].stop == drawn.start:
            parts[-1] = range(parts[-1].start, drawn.stop)
        elif not any(drawn.start in part for part in parts):
            parts.append(drawn)

    def note_gpu(self, generator: torch.Generator) -> None:
        seed, offset = generator.initial_seed(), generator.get_offset()
        if offset > self._gpu_reached.get(seed, 0):
            self._gpu_reached[seed] = offset

    def look_ahead(self, generator: torch.Generator) -> None:
        """Call this when a generator starts to draw on the GPU. It may reach the CPU's parts."""
        parts = self._on_cpu.get(generator.initial_seed(), ())
        self.may_repeat |= any(part.stop > generator.get_offset() for part in parts)
