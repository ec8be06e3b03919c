"""Recognises the libraries and extensions that use a GPU behind PyTorch's back."""

import struct
import sys
from pathlib import Path
from typing import BinaryIO

# These take a GPU of their own accord.
GPU_LIBRARIES = frozenset(
    (
        *("cudf", "cuml", "cupy", "jax", "mxnet", "numba.cuda", "nvidia.dali", "paddle"),
        *("pycuda", "taichi", "tensorflow", "tensorrt", "vllm", "warp"),
    )
)

# Every op of these has a CPU kernel too.
_PORTABLE = {"torch", "torchaudio", "torchvision"}

_ELF_HEADER = struct.Struct("<6s34xQ10xHHH")  # magic, and the section table's place and shape
_ELF_SECTION = struct.Struct("<I20xQQ")  # name, offset and size
_ELF_64_BIT = b"\x7fELF\x02\x01"


def already_imported() -> str | None:
    return min(GPU_LIBRARIES.intersection(sys.modules), default=None)


def is_cuda_extension(path: Path) -> bool:
    """Whether a shared library holds GPU code, or uses PyTorch's CUDA library."""
    if path.parent.name in _PORTABLE or path.parent.parent.name in _PORTABLE:
        return False
    try:
        with path.open("rb") as file:
            sections = _sections(file)
            if b".nv_fatbin" in sections:
                return True
            return b"libc10_cuda.so" in _read(file, *sections.get(b".dynstr", (0, 0)))
    except (OSError, IndexError, OverflowError, struct.error):
        return False


def _sections(file: BinaryIO) -> dict[bytes, tuple[int, int]]:
    magic, start, size, count, names_index = _ELF_HEADER.unpack(file.read(_ELF_HEADER.size))
    if magic != _ELF_64_BIT:
        return {}
    table = _read(file, start, size * count)
    entries = [_ELF_SECTION.unpack_from(table, index * size) for index in range(count)]
    names = _read(file, *entries[names_index][1:])
    return {names[name:].partition(b"\0")[0]: (offset, size) for name, offset, size in entries}


def _read(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)
