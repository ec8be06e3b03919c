"""CUDA's autocast for the stand-in. PyTorch's own ignores CPU tensors.

Each op that has a kernel for CUDA's autocast gets one here, under a dispatch key that is on only
during a call on the stand-in. So an op is also cast when another op calls it.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._pytorch import internals
from ..._pytorch.patching import Function, Patches
from ..._pytorch.steering import Arguments, Keywords
from ..core import device_tags, schemas
from ..job.job import Job
from . import autocast_ops

# The key of a device that no CUDA build has.
_KEY = internals.AUTOCAST_IPU_KEY
_OPS = (internals.OpOverload, internals.OpOverloadPacket)


class UnknownPolicyError(RuntimeError):
    """Only a GPU can tell how this op is cast."""


class _Local(threading.local):
    def __init__(self) -> None:
        self.on_host: Arguments = ()  # operands of the call under way, which are not cast
        self.may_wait = False
        self.casts: dict[int, tuple[Tensor, Tensor]] = {}  # of weights, as PyTorch keeps them


_local = _Local()
_lock = threading.Lock()
_libraries: dict[str, Any] = {}  # kernels last as long as these
_registered: set[str] = set()
_looked_for: set[object] = set()
_has_given_float16 = False


def install(patches: Patches, job: Job) -> None:
    patches.wrap(torch, "clear_autocast_cache", _clear_cache)


def _clear_cache(original: Function) -> None:
    if not torch.compiler.is_dynamo_compiling():
        _local.casts.clear()
    original()


def gives_float16() -> bool:
    """Whether autocast gives float16 now, or ever has in this process."""
    is_on = torch.is_autocast_enabled("cuda")
    return _has_given_float16 or (is_on and torch.get_autocast_dtype("cuda") == torch.float16)


def call(job: Job, func: Function, args: Arguments, kwargs: Keywords, on_host: Arguments) -> Any:
    """Runs a call on the stand-in. The CPU's autocast is off, as it ignores a GPU's tensors."""
    for_cpu, for_cuda = torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled("cuda")
    if for_cuda:
        _register(func if isinstance(func, _OPS) else None)
    _local.on_host, _local.may_wait = on_host, job.has_gpus
    torch.set_autocast_enabled("cpu", False)
    internals.set_key_included(_KEY, for_cuda)
    internals.set_key_excluded(_KEY, not for_cuda)
    try:
        return func(*args, **kwargs)
    finally:
        internals.set_key_excluded(_KEY, True)
        internals.set_key_included(_KEY, False)
        torch.set_autocast_enabled("cpu", for_cpu)
        _local.on_host = ()


def _register(newcomer: object) -> None:
    """Registers the kernels. Each new op of torch.ops repeats this: its library may be new."""
    if newcomer in _looked_for:
        return
    with _lock:
        if not _registered:
            _library("_").fallback_fallthrough(_KEY.name)
        found = internals.ops_registered_for("AutocastCUDA")
        for qualified in {*found, *autocast_ops.RECURRENT} - _registered:
            namespace, _, name = qualified.partition("::")
            kernel = functools.partial(_kernel, qualified)
            _library(namespace).impl(name, _KEY, kernel)
            _registered.add(qualified)
        _looked_for.add(newcomer)


def _library(namespace: str) -> Any:
    if namespace not in _libraries:
        _libraries[namespace] = internals.dispatch_library("IMPL", namespace, "")
    return _libraries[namespace]


def _kernel(qualified: str, /, *args: Any, **kwargs: Any) -> Any:
    op, policy = _look_up(qualified)
    if policy is None and _local.may_wait:
        raise UnknownPolicyError(f"it calls {qualified} under autocast")
    internals.set_key_excluded(_KEY, True)
    try:
        with internals.DisableTorchFunction():
            return (policy or _in_float32)(op, args, kwargs)
    finally:
        internals.set_key_excluded(_KEY, False)


_Policy = Callable[[Function, Arguments, Keywords], Any]


@functools.cache
def _look_up(qualified: str) -> tuple[Function, _Policy | None]:
    name = qualified.removeprefix("aten::").partition(".")[0]
    policy = next((policy for names, policy in _POLICIES if name in names), None)
    return schemas.op_named(qualified), policy


def _is_eligible(value: object) -> bool:
    is_float = isinstance(value, Tensor) and value.is_floating_point()
    if not is_float or value.dtype == torch.float64 or value.is_meta:  # type: ignore[attr-defined]
        return False
    return not any(value is each for each in _local.on_host)


def _cast(value: Any, cast: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, (list, tuple)):
        return type(value)(_cast(item, cast) for item in value)
    return cast(value) if _is_eligible(value) else value


def _call_with(
    cast: Callable[[Tensor], Tensor], op: Function, args: Arguments, kw: Keywords
) -> Any:
    return op(*_cast(args, cast), **{key: _cast(value, cast) for key, value in kw.items()})


def _in_float32(op: Function, args: Arguments, kwargs: Keywords) -> Any:
    return _call_with(Tensor.float, op, args, kwargs)


def _in_float32_by_default(op: Function, args: Arguments, kwargs: Keywords) -> Any:
    names_type = any(isinstance(each, torch.dtype) for each in (*args, *kwargs.values()))
    if not names_type and _is_eligible(args[0]):
        kwargs = {**kwargs, "dtype": torch.float32}
    return op(*args, **kwargs)


def _in_widest(op: Function, args: Arguments, kwargs: Keywords) -> Any:
    widest = torch.get_autocast_dtype("cuda")
    for tensor in filter(_is_eligible, device_tags.tensors_in((*args, *kwargs.values()))):
        if torch.float32 in (widest, tensor.dtype):
            widest = torch.float32
        elif tensor.dtype != widest:
            raise RuntimeError("Unexpected floating ScalarType in at::autocast::prioritize")
    return _call_with(lambda tensor: tensor.to(widest), op, args, kwargs)


def _in_low_precision(op: Function, args: Arguments, kwargs: Keywords) -> Any:
    """Rounds the operands and the result, but computes in float32, which a CPU does far faster."""
    global _has_given_float16
    low = torch.get_autocast_dtype("cuda")
    _has_given_float16 |= low == torch.float16
    operands = list(device_tags.tensors_in((*args, *kwargs.values())))
    if len(operands) == 1:  # the result may be a view
        return _call_with(lambda tensor: tensor.to(low), op, args, kwargs)
    result = _call_with(functools.partial(_rounded, low), op, args, kwargs)
    return _cast(result, lambda tensor: tensor.to(low))


def _rounded(low: torch.dtype, tensor: Tensor) -> Tensor:
    """A GPU casts a weight once in each region, and does not notice a later change to it."""
    is_weight = tensor.requires_grad and tensor.is_leaf and tensor.dtype == torch.float32
    may_keep = torch.is_autocast_cache_enabled() and not torch.is_inference_mode_enabled()
    if not (is_weight and may_keep) or internals.is_view(tensor):
        return tensor.to(low).float()
    if id(tensor) not in _local.casts:
        with torch.enable_grad():
            _local.casts[id(tensor)] = tensor, tensor.to(low)
        device_tags.add(_local.casts[id(tensor)][1])
    return _local.casts[id(tensor)][1].float()


def _refuse(op: Function, args: Arguments, kwargs: Keywords) -> Any:
    raise RuntimeError(
        "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast.\n"
        "Give the logits to binary_cross_entropy_with_logits or torch.nn.BCEWithLogitsLoss instead."
    )


_POLICIES: tuple[tuple[frozenset[str], _Policy], ...] = (
    (autocast_ops.LOW_PRECISION, _in_low_precision),
    (autocast_ops.FLOAT32, _in_float32),
    (autocast_ops.FLOAT32_BY_DEFAULT, _in_float32_by_default),
    (autocast_ops.WIDEST, _in_widest),
    (autocast_ops.REFUSED, _refuse),
)
