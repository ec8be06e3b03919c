"""Recognises the libraries and extensions that work out of PyTorch's sight."""

import enum
import functools
import mmap
import re
import struct
from pathlib import Path
from typing import BinaryIO

# Every op of these has a CPU kernel too, and Triton's launches are watched.
_KNOWN = {"torch", "torchaudio", "torchvision", "triton"}

# The driver, and the libraries that compute through it. NVML is not one of them.
_NVIDIAS = re.compile(
    rb"\blib(cuda|cudart|cublas|cublasLt|cudnn|cufft|curand|cusolver|cusparse|nccl|nvinfer)"
    rb"(-\w+)?\.so"
)

_ELF_HEADER = struct.Struct("<6s34xQ10xHHH")  # magic, and the section table's place and shape
_ELF_SECTION = struct.Struct("<I20xQQ")  # name, offset and size
_ELF_64_BIT = b"\x7fELF\x02\x01"


class Kind(enum.Enum):
    HARMLESS = enum.auto()
    EXTENSION = enum.auto()  # is built on PyTorch's C++, with or without kernels for a GPU
    FOREIGN = enum.auto()  # can use a GPU, and knows nothing of PyTorch


def foreign_among(maps: str) -> str | None:
    """Takes the text of /proc/self/maps."""
    paths = {Path(path) for path in re.findall(r" (/.*\.so\b.*)", maps)}
    return min((path.name for path in paths if kind_of(path) is Kind.FOREIGN), default=None)


@functools.cache
def kind_of(path: Path) -> Kind:
    """Judges a shared library by its name, its GPU code and the libraries that it needs."""
    if path.parent.name in _KNOWN or path.parent.parent.name in _KNOWN:
        return Kind.HARMLESS
    if path.name.startswith("libaga"):
        return Kind.HARMLESS
    if _NVIDIAS.match(bytes(Path(path.name))):
        return Kind.FOREIGN
    try:
        with path.open("rb") as file:
            return _kind_of_file(file)
    except (OSError, IndexError, OverflowError, ValueError, struct.error):
        return Kind.HARMLESS


def _kind_of_file(file: BinaryIO) -> Kind:
    sections = _sections(file)
    names = _read(file, *sections.get(b".dynstr", (0, 0)))
    needed = b" ".join(re.findall(rb"\0(lib[\w-]+\.so)", names))
    if b"libc10" in needed or b"libtorch" in needed:
        return Kind.EXTENSION
    uses_gpu = (
        b".nv_fatbin" in sections
        or _NVIDIAS.search(needed)
        or (b"dlopen\0" in names and _names_the_driver(file, *sections.get(b".rodata", (0, 0))))
    )
    return Kind.FOREIGN if uses_gpu else Kind.HARMLESS


def _names_the_driver(file: BinaryIO, offset: int, size: int) -> bool:
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return contents.find(b"libcuda.so", offset, offset + size) >= 0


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
