"""What the dispatcher knows of the functions that a program calls."""

from typing import Any

import torch

from ..._pytorch import internals
from ..._pytorch.patching import Function

# Each has a reflected form, such as __radd__, and a form in place, such as __iadd__.
_OPERATORS = "add and div floordiv lshift matmul mod mul or pow rshift sub truediv xor"


def names(words: str) -> frozenset[str]:
    return frozenset(words.split())


def _name_of(func: Function) -> str:
    return str(getattr(func, "__name__", "")).partition(".")[0]


def stem_of(func: Function) -> str:
    """The op's plain name: "add" for add, add_, __add__, __radd__ and __iadd__."""
    name = _name_of(func)
    if not name.startswith("__"):
        return name.removesuffix("_")
    name = name.strip("_")
    return name[1:] if name[:1] in "ri" and name[1:] in names(_OPERATORS) else name


def is_in_place(func: Function) -> bool:
    name = _name_of(func)
    return name == f"__i{stem_of(func)}__" if name.startswith("__") else name.endswith("_")


def overloads_of(func: Function) -> list[Any]:
    if isinstance(func, internals.OpOverload):
        return [func]
    op: Any = func
    if not isinstance(op, internals.OpOverloadPacket):
        name = _name_of(func)
        op = None if name.startswith("__") else getattr(torch.ops.aten, name, None)
    return [getattr(op, each) for each in op.overloads()] if hasattr(op, "overloads") else []


def op_named(qualified: str) -> Any:
    """Takes a name such as "aten::sum.dim_IntList"."""
    namespace, _, name = qualified.partition("::")
    base, _, overload = name.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), base), overload or "default")
