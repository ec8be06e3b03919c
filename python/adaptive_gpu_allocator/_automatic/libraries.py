"""Recognises the libraries and extensions that use a GPU behind PyTorch's back."""

import enum
import re
import struct
import sys
from pathlib import Path
from typing import BinaryIO

# These take a GPU of their own accord.
GPU_LIBRARIES = frozenset(
    (
        *("cuda.core", "cudf", "cuml", "cupy", "jax", "mxnet", "numba.cuda", "nvidia.dali"),
        *("paddle", "pycuda", "taichi", "tensorflow", "tensorrt", "vllm", "warp"),
    )
)

# Every op of these has a CPU kernel too.
_PORTABLE = {"torch", "torchaudio", "torchvision"}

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
    EXTENSION = enum.auto()  # has kernels for the tensors that it is given
    FOREIGN = enum.auto()  # uses a GPU, and knows nothing of PyTorch


def already_imported() -> str | None:
    return min(GPU_LIBRARIES.intersection(sys.modules), default=None)


def foreign_among(maps: str) -> str | None:
    """Takes the text of /proc/self/maps."""
    paths = {Path(path) for path in re.findall(r" (/.*\.so\b.*)", maps)}
    return min((path.name for path in paths if kind_of(path) is Kind.FOREIGN), default=None)


def kind_of(path: Path) -> Kind:
    """Judges a shared library by its name, its GPU code and the libraries that it needs."""
    if path.parent.name in _PORTABLE or path.parent.parent.name in _PORTABLE:
        return Kind.HARMLESS
    if _NVIDIAS.match(bytes(Path(path.name))):
        return Kind.FOREIGN
    try:
        with path.open("rb") as file:
            sections = _sections(file)
            names = _read(file, *sections.get(b".dynstr", (0, 0)))
    except (OSError, IndexError, OverflowError, struct.error):
        return Kind.HARMLESS
    needed = b" ".join(re.findall(rb"\0(lib[\w-]+\.so)", names))
    if not (b".nv_fatbin" in sections or b"libc10_cuda.so" in needed or _NVIDIAS.search(needed)):
        return Kind.HARMLESS
    return Kind.EXTENSION if b"libc10" in needed or b"libtorch" in needed else Kind.FOREIGN


def keep_to_gpu(name: str, ordinal: int) -> None:
    """These two, which have just been imported, would open every GPU that the driver shows."""
    if name == "jax":
        sys.modules[name].config.update("jax_cuda_visible_devices", str(ordinal))
    elif name == "tensorflow":
        config = sys.modules[name].config
        if len(gpus := config.list_physical_devices("GPU")) > max(1, ordinal):
            config.set_visible_devices(gpus[ordinal], "GPU")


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
