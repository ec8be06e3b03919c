"""CPU versions of the ops whose CPU kernel is missing, or does less than the CUDA one.

They get CPU tensors, by the names in the op's schema. A workspace is theirs to lay out, since
only the matching backward op reads it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def lstm_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    cx: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    gates = _biased(input_gates, input_bias) + _biased(hidden_gates, hidden_bias)
    admit, keep, candidate, emit = gates.chunk(4, 1)
    admit, keep, candidate, emit = admit.sigmoid(), keep.sigmoid(), candidate.tanh(), emit.sigmoid()
    cy = keep * cx + admit * candidate
    return emit * cy.tanh(), cy, torch.cat([admit, keep, candidate, emit], 1)


def lstm_cell_backward(
    grad_hy: Tensor | None,
    grad_cy: Tensor | None,
    cx: Tensor,
    cy: Tensor,
    workspace: Tensor,
    has_bias: bool,
) -> tuple[Tensor | None, ...]:
    admit, keep, candidate, emit = workspace.chunk(4, 1)
    squashed = cy.tanh()
    grad_hy = torch.zeros_like(cy) if grad_hy is None else grad_hy
    grad_cell = _biased(aten.tanh_backward(grad_hy * emit, squashed), grad_cy)
    parts = (
        aten.sigmoid_backward(grad_cell * candidate, admit),
        aten.sigmoid_backward(grad_cell * cx, keep),
        aten.tanh_backward(grad_cell * admit, candidate),
        aten.sigmoid_backward(grad_hy * squashed, emit),
    )
    grad_gates = torch.cat(parts, 1)
    return grad_gates, grad_cell * keep, grad_gates.sum(0) if has_bias else None


def gru_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    hx: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    input_reset, input_keep, input_new = _biased(input_gates, input_bias).chunk(3, 1)
    hidden_reset, hidden_keep, hidden_new = _biased(hidden_gates, hidden_bias).chunk(3, 1)
    reset = (input_reset + hidden_reset).sigmoid()
    keep = (input_keep + hidden_keep).sigmoid()
    new = (input_new + reset * hidden_new).tanh()
    return (hx - new) * keep + new, torch.cat([reset, keep, new, hx, hidden_new], 1)


def gru_cell_backward(
    grad_hy: Tensor, workspace: Tensor, has_bias: bool
) -> tuple[Tensor | None, ...]:
    reset, keep, new, hx, hidden_new = workspace.chunk(5, 1)
    grad_new = aten.tanh_backward(grad_hy * (1 - keep), new)
    grad_keep = aten.sigmoid_backward(grad_hy * (hx - new), keep)
    grad_reset = aten.sigmoid_backward(grad_new * hidden_new, reset)
    grad_input = torch.cat([grad_reset, grad_keep, grad_new], 1)
    grad_hidden = torch.cat([grad_reset, grad_keep, grad_new * reset], 1)
    biases = (grad_input.sum(0), grad_hidden.sum(0)) if has_bias else (None, None)
    return grad_input, grad_hidden, grad_hy * keep, *biases


def rms_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    normalized_shape: list[int],
    rstd: Tensor,
    weight: Tensor | None,
    output_mask: list[bool],
) -> tuple[Tensor | None, ...]:
    dims = list(range(-len(normalized_shape), 0))
    normalized = input * rstd
    grad = grad_out if weight is None else grad_out * weight
    grad_input = (grad - normalized * (grad * normalized).mean(dims, keepdim=True)) * rstd
    grad_weight = None
    if weight is not None and output_mask[1]:
        grad_weight = (grad_out * normalized).sum_to_size(weight.shape).to(weight.dtype)
    return grad_input.to(input.dtype) if output_mask[0] else None, grad_weight


def dropout(
    input: Tensor, p: float, train: bool | None, generator: torch.Generator
) -> tuple[Tensor, ...]:
    if train is False:
        return input.clone(), torch.ones_like(input, dtype=torch.bool)
    mask = torch.empty_like(input, dtype=torch.bool).bernoulli_(1 - p, generator=generator)
    return input * mask * (1 / (1 - p) if p < 1 else 0), mask


def softmax(op: Any, self: Tensor, dim: int, half_to_float: bool) -> Any:
    return op(self.float() if half_to_float else self, dim, False)


def softmax_backward(
    op: Any, grad_output: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype
) -> Any:
    return op(grad_output, output, dim, grad_output.dtype).to(input_dtype)


SUBSTITUTES: dict[str, Callable[..., Any]] = {
    "_fused_rms_norm_backward": rms_norm_backward,
    "_log_softmax": partial(softmax, aten._log_softmax),
    "_log_softmax_backward_data": partial(softmax_backward, aten._log_softmax_backward_data),
    "_softmax": partial(softmax, aten._softmax),
    "_softmax_backward_data": partial(softmax_backward, aten._softmax_backward_data),
    "_thnn_fused_gru_cell": gru_cell,
    "_thnn_fused_gru_cell_backward": gru_cell_backward,
    "_thnn_fused_lstm_cell": lstm_cell,
    "_thnn_fused_lstm_cell_backward_impl": lstm_cell_backward,
    "native_dropout": dropout,
}
