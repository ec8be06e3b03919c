"""The shape and type of each gradient that a node takes."""

import ctypes
import platform
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from ..._pytorch import internals

Kind = tuple[tuple[int, ...], torch.dtype]

_NESTED = "an autograd graph has a nested tensor"


def kinds_of(node: Any) -> list[Kind]:
    """Raises RuntimeError for a nested tensor."""
    if (slots := getattr(node, internals.INPUT_METADATA.name, None)) is not None:
        if any(each.is_nested_tensor for each in slots):
            raise RuntimeError(_NESTED)
        return [(tuple(each.shape), each.dtype) for each in slots]
    return _read_from_memory(node)


# PyTorch 2.4 has no binding for the shapes, so they are read from its C++ objects. That release no
# longer changes. The offsets follow from its headers in torch/csrc/autograd.

_NODE, _CUSTOM_NODE = 16, 216  # in the node's Python object
_METADATA = 264  # in torch::autograd::Node
_DTYPES = {
    5: torch.float16,
    7: torch.float64,
    8: torch.complex32,
    9: torch.complex64,
    10: torch.complex128,
    15: torch.bfloat16,
}


class _SmallVector(ctypes.Structure):
    _fields_ = (("items", ctypes.c_size_t), ("count", ctypes.c_uint32))


class _InputMetadata(ctypes.Structure):
    _fields_ = (
        ("device", ctypes.c_uint16),
        ("dtype", ctypes.c_uint16),
        ("shape", _SmallVector),
        ("unused", ctypes.c_byte * 65),
        ("is_nested", ctypes.c_bool),
    )


def _read_from_memory(node: Any) -> list[Kind]:
    if platform.machine() != "x86_64":
        raise RuntimeError("PyTorch 2.4 hides the shapes in an autograd graph")
    offset = _CUSTOM_NODE if isinstance(node, BackwardCFunction) else _NODE
    address = ctypes.c_size_t.from_address(id(node) + offset).value
    vector = _SmallVector.from_address(address + _METADATA)
    return [_kind(each) for each in (_InputMetadata * vector.count).from_address(vector.items)]


def _kind(metadata: _InputMetadata) -> Kind:
    if metadata.is_nested:
        raise RuntimeError(_NESTED)
    shape = (ctypes.c_int64 * metadata.shape.count).from_address(metadata.shape.items)
    return tuple(shape), _DTYPES.get(metadata.dtype, torch.float32)
