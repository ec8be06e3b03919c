"""copy_, the one op that spans devices.

A plain run of bytes is left to PyTorch, which hands it to the runtime. Any change of type or
layout needs a kernel, and is done on one side first.
"""

import torch

from .kernel import CPU_KEYS, UPPER_KEYS, Kernel

_convert_on_device = Kernel("copy_")


def _is_dense(tensor: torch.Tensor) -> bool:
    expected = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size != 1 and stride != expected:
            return False
        expected *= size
    return True


def _same_bytes(a: torch.Tensor, b: torch.Tensor) -> bool:
    return (
        (a.dtype, a.shape, a.is_conj(), a.is_neg()) == (b.dtype, b.shape, b.is_conj(), b.is_neg())
        and (a.stride() == b.stride() or (a.is_contiguous() and b.is_contiguous()))
        and _is_dense(a)
    )


def _copy(target: torch.Tensor, source: torch.Tensor, non_blocking: bool) -> None:
    if _same_bytes(target, source):
        # The CPU's key leads to the code that all devices share, which looks at the operands.
        torch.ops.aten.copy_.default.redispatch(CPU_KEYS, target, source, non_blocking)
    elif target.device == source.device:
        _convert_on_device(target, source)
    else:
        converted = torch.empty_like(target, device=source.device).copy_(source)
        if _same_bytes(target, converted):
            _copy(target, converted, non_blocking)
        else:
            target.copy_(converted.to(target.device))


def copy(
    target: torch.Tensor, source: torch.Tensor | complex, non_blocking: bool = False
) -> torch.Tensor:
    with torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(UPPER_KEYS):
        if not isinstance(source, torch.Tensor):
            source = torch.tensor(source, dtype=target.dtype, device="cpu")
        if target.numel():  # a lazy module's parameter has no shape to ask for
            _copy(target, source, non_blocking)
    return target
