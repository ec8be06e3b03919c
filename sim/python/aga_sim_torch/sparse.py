"""The few sparse kernels that training a sparse embedding needs, run on copies on the CPU."""

from typing import Any

import torch

from .kernel import UPPER_KEYS, replace_tensors

OPS = ("_coalesce", "add.Tensor", "add_.Tensor", "sparse_mask")


def run_on_cpu(name: str, first: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    base, _, overload = name.partition(".")
    op = getattr(getattr(torch.ops.aten, base), overload or "default")
    with torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(UPPER_KEYS):
        result: torch.Tensor = op(*replace_tensors((first, *args), torch.Tensor.cpu), **kwargs)
        result = result.to(first.device)
        return first.copy_(result) if base.endswith("_") else result
