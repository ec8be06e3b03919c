"""Where a GPU puts the result of an op that has operands both on the host and on "cuda".

A GPU refuses most such ops. This file lists only those that it is known to accept.
"""

import enum
import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._pytorch import internals
from ..._pytorch.patching import Function
from ..._pytorch.steering import Arguments, Keywords
from ..core import device_tags, schemas


class Place(enum.Enum):
    HOST = enum.auto()
    STAND_IN = enum.auto()
    BY_ITEM = enum.auto()  # each result is where its operand in the first list is
    UNKNOWN = enum.auto()


_Rule = Callable[[Arguments, Keywords], Place]

# These take a host tensor of no dimensions, for any operand that they do not write to.
_TAKE_HOST_SCALARS = schemas.names("""
    add and atan2 arctan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
    copysign div divide eq fill float_power floor_divide floordiv fmax fmin fmod ge greater
    greater_equal gt le less less_equal logical_and logical_or logical_xor lshift lt maximum
    minimum mod mul multiply ne not_equal or pow remainder rshift rsub sub subtract true_divide
    truediv where xlogy xor contains
""")
# These take one only for the argument at this position, or of this name.
_HOST_SCALAR_AT = {
    "addcmul": (2, "tensor2"),
    "index_fill": (3, "value"),
    "lerp": (2, "weight"),
    "masked_fill": (2, "value"),
}
# These read only the shape or the type of their other operands, or copy from them.
_FOLLOW_THE_FIRST = schemas.names("""
    _has_compatible_shallow_copy_type _nested_view_from_jagged copy expand_as is_same_size
    module_load narrow reshape_as resize_as result_type view_as
""")
# These return views, which stay where their operands are.
_KEEP_EACH = schemas.names("atleast_1d atleast_2d atleast_3d broadcast_tensors")
# These take lengths or indices on the host, at these positions or by these names.
_HOST_ARGUMENTS = {
    "ctc_loss": (1, 2, 3, "targets", "input_lengths", "target_lengths"),
    "gru": (1,),
    "lstm": (1,),
    "rnn_relu": (1,),
    "rnn_tanh": (1,),
    "split": (1, "split_size", "split_size_or_sections"),
    "tensor_split": (1, "tensor_indices_or_sections"),
}
_RECURRENT = ("gru", "lstm", "rnn_relu", "rnn_tanh")


def place_of(func: Function, args: Arguments, kwargs: Keywords) -> Place:
    place = _rule_for(func)(args, kwargs)
    if place is Place.UNKNOWN and _may_all_be_gradients((*args, *kwargs.values())):
        return Place.STAND_IN
    return place


def passes_gradients_over(func: Function) -> bool:
    """Whether an operand from the other side can get a gradient from this op."""
    name = schemas.stem_of(func)
    return name in _TAKE_HOST_SCALARS or name in _HOST_SCALAR_AT or name in ("copy", "setitem")


def _may_all_be_gradients(operands: Arguments) -> bool:
    """Tensors that C++ makes in backward() have no tag, so they look like host tensors."""
    is_in_backward = internals.current_graph_task_id() != -1
    return is_in_backward and not any(
        map(device_tags.is_surely_on_host, device_tags.tensors_in(operands))
    )


@functools.cache
def _rule_for(func: Function) -> _Rule:
    name = schemas.stem_of(func)
    if name in _FOLLOW_THE_FIRST:
        return lambda args, kwargs: _place_of_all(args[:1])
    # PyTorch groups an optimizer's tensors by real device, and sends scalars to that: the host.
    if name in _KEEP_EACH or name.startswith(("_fused_adam", "_fused_adagrad", "_fused_sgd")):
        return lambda args, kwargs: Place.STAND_IN
    if name.startswith("_foreach_"):
        return functools.partial(_for_each, name)
    rules: dict[str, _Rule] = {"getitem": _read_items, "setitem": _write_items, "index_put": _put}
    return rules.get(name) or functools.partial(_by_arguments, func, name)


def _place_of_all(operands: Any) -> Place:
    places = {device_tags.HOST: Place.HOST, device_tags.STAND_IN: Place.STAND_IN, 0: Place.HOST}
    return places.get(device_tags.sides_of(operands), Place.UNKNOWN)


def _is_scalar(value: object) -> bool:
    return isinstance(value, Tensor) and value.dim() == 0


def _is_host_scalar(value: Any) -> bool:
    return _is_scalar(value) and not device_tags.has(value)


def _by_arguments(func: Function, name: str, args: Arguments, kwargs: Keywords) -> Place:
    given: dict[int | str, Any] = {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]
    operands = {key: value for key, value in given.items() if _takes_tensor(func, key)}
    if (place := _place_of_all(operands.values())) is not Place.UNKNOWN:
        return place
    written = ("out", 0) if schemas.is_in_place(func) else ("out",)
    rest = [
        value
        for key, value in operands.items()
        if key in written or not _may_be_on_host(name, key, value)
    ]
    return Place.STAND_IN if _place_of_all(rest) is Place.STAND_IN else Place.UNKNOWN


def _may_be_on_host(name: str, key: int | str, value: Any) -> bool:
    if key in _HOST_ARGUMENTS.get(name, ()):
        # A recurrent op has the batch sizes of a packed sequence there, or else its first state.
        return name not in _RECURRENT or getattr(value, "dtype", None) == torch.int64
    takes_scalar = name in _TAKE_HOST_SCALARS or key in _HOST_SCALAR_AT.get(name, ())
    return takes_scalar and _is_host_scalar(value)


@functools.cache
def _takes_tensor(func: Function, key: int | str) -> bool:
    """Whether the argument is a tensor. If not, a tensor given there is read as a number."""
    if inspect.isfunction(func):
        return _is_annotated_as_tensor(func, key)
    overloads = [internals.schema_of(op).arguments for op in schemas.overloads_of(func)]
    if not overloads or key in (0, "input", "out") or schemas.stem_of(func) == "where":
        return True
    found = [
        argument
        for arguments in overloads
        for place, argument in enumerate(arguments)
        if key == argument.name or (key == place and not argument.kwarg_only)
    ]
    # A size may be spread over many arguments. A keyword may have another name in the schema.
    return any("Tensor" in str(each.type) for each in found) if found else isinstance(key, str)


def _is_annotated_as_tensor(func: Function, key: int | str) -> bool:
    for place, parameter in enumerate(inspect.signature(func).parameters.values()):
        if key in (place, parameter.name):
            annotation = str(parameter.annotation)
            return "Tensor" in annotation or not ("int" in annotation or "float" in annotation)
    return True


def _for_each(name: str, args: Arguments, kwargs: Keywords) -> Place:
    """A GPU can split a foreach op into single ops, so each item follows a single op's rule."""
    if not args or not isinstance(args[0], (list, tuple)):
        return Place.UNKNOWN
    others = () if name == "_foreach_copy" else (*args[1:], *kwargs.values())
    if name in ("_foreach_addcdiv", "_foreach_addcmul"):
        others = args[1:3]  # the next may be a host tensor of all the factors
    for place, first in enumerate(args[0]):
        row = [
            each[place : place + 1] if isinstance(each, (list, tuple)) else [each]
            for each in others
        ]
        rest = [each for part in row for each in part if not _is_host_scalar(each)]
        if _place_of_all([first, *rest]) is Place.UNKNOWN:
            return Place.UNKNOWN
    return Place.STAND_IN if _place_of_all(args[0]) is Place.STAND_IN else Place.BY_ITEM


def _is_basic(index: Any) -> bool:
    """Whether it selects a view. PyTorch reads an integer of no dimensions as a number."""
    if isinstance(index, tuple):
        return all(map(_is_basic, index))
    if isinstance(index, Tensor):
        return index.dim() == 0 and index.dtype not in (torch.bool, torch.uint8)
    return index is None or type(index) in (int, slice, type(...))


def _read_items(args: Arguments, kwargs: Keywords) -> Place:
    tensor, index = args
    if device_tags.has(tensor):
        return Place.STAND_IN
    on_gpu = (each for each in device_tags.tensors_in(index) if device_tags.has(each))
    return Place.HOST if all(map(_is_scalar, on_gpu)) else Place.UNKNOWN


def _write_items(args: Arguments, kwargs: Keywords) -> Place:
    tensor, index, value = args
    place = _read_items((tensor, index), kwargs)
    is_beside = not isinstance(value, Tensor) or device_tags.has(value) == device_tags.has(tensor)
    return place if is_beside or _is_host_scalar(value) or _is_basic(index) else Place.UNKNOWN


def _put(args: Arguments, kwargs: Keywords) -> Place:
    values = args[2] if len(args) > 2 else kwargs.get("values")
    is_accepted = device_tags.any_in(args[:1]) and (
        device_tags.any_in([values]) or _is_host_scalar(values)
    )
    return Place.STAND_IN if is_accepted else Place.UNKNOWN
