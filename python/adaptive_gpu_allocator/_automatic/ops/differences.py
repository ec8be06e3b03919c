"""Calls that the CPU would run differently from a GPU. These wait for a GPU."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._pytorch import internals
from ..._pytorch.patching import Function
from ..._pytorch.steering import Arguments, Keywords
from ..core import device_tags, schemas
from ..job.job import Job
from . import stand_in

_Test = Callable[[Arguments, Keywords], bool]

_INTEGERS = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
_HALVES = {torch.float16, torch.bfloat16}


def choose(func: Function) -> Callable[[Job, Function, Arguments, Keywords], Any] | None:
    differs = _always if _lacks_cuda_kernel(func) else _TESTS.get(schemas.stem_of(func))
    return functools.partial(_call, differs) if differs else None


def _call(differs: _Test, job: Job, func: Function, args: Arguments, kwargs: Keywords) -> Any:
    if not job.stands_in:
        return func(*args, **kwargs)
    if job.has_gpus and differs(args, kwargs) and device_tags.any_in((*args, *kwargs.values())):
        reason = f"{stand_in.name_of(func)} would not give a GPU's result on the CPU"
        return stand_in.leave_to_gpu(job, reason, func, args, kwargs)
    return stand_in.compute(job, func, args, kwargs)


def _lacks_cuda_kernel(func: Function) -> bool:
    runs_on = internals.has_kernel_for
    names = filter(internals.has_kernel, (op.name() for op in schemas.overloads_of(func)))
    for_cpu = [name for name in names if runs_on(name, "CPU")]
    return bool(for_cpu) and not any(runs_on(name, "CUDA") for name in for_cpu)


def _always(args: Arguments, kwargs: Keywords) -> bool:
    return True


def _first_type(args: Arguments, kwargs: Keywords) -> torch.dtype | None:
    if args and isinstance(args[0], Tensor):
        return args[0].dtype
    return next((each.dtype for each in device_tags.tensors_in((*args, *kwargs.values()))), None)


def _has_type(dtypes: set[torch.dtype]) -> _Test:
    return lambda args, kwargs: _first_type(args, kwargs) in dtypes


def _multiplies_integers(args: Arguments, kwargs: Keywords) -> bool:
    return _first_type(args, kwargs) in _INTEGERS and len(list(device_tags.tensors_in(args))) > 1


def _interpolates_as_only_cpu_can(args: Arguments, kwargs: Keywords) -> bool:
    mode = kwargs.get("mode")
    is_smooth = mode in ("bilinear", "bicubic")
    return mode in ("inter-area", "lanczos") or (is_smooth and args[0].dtype == torch.uint8)


def _is_chunked_in_low_precision(args: Arguments, kwargs: Keywords) -> bool:
    is_low = torch.is_autocast_enabled("cuda") or _first_type(args, kwargs) in _HALVES
    return is_low and kwargs.get("options") is not None


def _lacks_float16_derivative(name: str, *options: object) -> _Test:
    """Older versions compute these losses in float16 on the CPU, and then fail in backward()."""

    @functools.cache
    def fails() -> bool:
        one = torch.ones(1, dtype=torch.float16, device="cpu")
        try:
            getattr(torch.ops.aten, name)(one, one, one, *options)
        except RuntimeError:
            return True
        return False

    def test(args: Arguments, kwargs: Keywords) -> bool:
        is_half = _first_type(args, kwargs) == torch.float16
        return is_half and not torch.is_autocast_enabled("cuda") and fails()

    return test


# A GPU refuses these.
_ONLY_FOR_CPU = "apply histogramdd map map2"
# They return statistics or a workspace, which each device lays out in its own way.
_SHOW_INTERNALS = """
    _batch_norm_impl_index _batch_norm_no_update _batch_norm_with_update _ctc_loss _embedding_bag
    _embedding_bag_forward_only _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training log_sigmoid_forward native_batch_norm
"""
_NOT_FOR_INTEGERS = """
    addbmm addmm addmv avg_pool1d avg_pool2d avg_pool3d baddbmm bilinear bmm chain_matmul conv1d
    conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution dot inner
    linalg_multi_dot linear local_response_norm matmul max_pool2d max_pool2d_with_indices
    max_pool3d max_pool3d_with_indices mm mv native_dropout_backward tensordot vdot
"""
_NOT_FOR_HALVES = """
    _safe_softmax histc igamma igammac native_group_norm native_layer_norm special_gammainc
    special_gammaincc
"""

# A GPU refuses these types, in versions before this one.
_ONCE_REFUSED = [
    ("frexp", {torch.bfloat16}, "2.5"),
    ("argsort msort sort", {torch.bool}, "2.7"),
    ("nextafter", {torch.float16}, "2.7"),
    ("unique unique_consecutive", {torch.bfloat16}, "2.7"),
    ("logaddexp", {torch.complex64, torch.complex128}, "2.11"),
    ("angle", _HALVES, "2.16"),
]

_TESTS: dict[str, _Test] = {
    **{
        name: _has_type(dtypes)
        for names, dtypes, version in _ONCE_REFUSED
        for name in names.split()
        if torch.__version__ < version  # which compares as a version
    },
    **dict.fromkeys(schemas.names(f"{_ONLY_FOR_CPU} {_SHOW_INTERNALS}"), _always),
    **dict.fromkeys(schemas.names(_NOT_FOR_INTEGERS), _has_type(_INTEGERS)),
    **dict.fromkeys(schemas.names(_NOT_FOR_HALVES), _has_type(_HALVES)),
    # Autocast reaches into its kernel, which differs.
    **dict.fromkeys(("linalg_matrix_exp", "matrix_exp"), lambda *_: torch.is_autocast_enabled()),
    "_sparse_mm": lambda args, kwargs: len(args) > 2 or "reduce" in kwargs,
    "_upsample_bilinear2d_aa": _has_type({torch.uint8}),
    "einsum": _multiplies_integers,
    "interpolate": _interpolates_as_only_cpu_can,
    "linalg_lstsq": lambda args, kwargs: kwargs.get("driver") != "gels",
    "linear_cross_entropy": _is_chunked_in_low_precision,
    "mse_loss": _lacks_float16_derivative("mse_loss_backward", 0),
    "scatter_reduce": _has_type({torch.bool}),
    "sgn": _has_type({torch.complex32}),  # the CPU has no derivative for it
    "smooth_l1_loss": _lacks_float16_derivative("smooth_l1_loss_backward", 0, 1.0),
    "tensor_split": lambda args, kwargs: device_tags.any_in((*args[1:], *kwargs.values())),
}
