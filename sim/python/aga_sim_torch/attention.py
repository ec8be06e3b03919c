"""scaled_dot_product_attention, by whichever algorithm the CPU would choose.

PyTorch picks a GPU back end without asking the dispatcher, so the whole op is replaced. This
stands above autograd, and is made of ops that autograd knows.
"""

from typing import Any

import torch

aten = torch.ops.aten
FLASH = torch._C._SDPBackend.FLASH_ATTENTION.value


def _stand_in(tensor: torch.Tensor | None) -> torch.Tensor | None:
    """A CPU tensor with all that the choice depends on, which is not its values."""
    if tensor is None:
        return None
    blank = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu")
    return blank.requires_grad_(tensor.requires_grad)


def _additive(mask: torch.Tensor | None, dtype: torch.dtype) -> torch.Tensor | None:
    if mask is None or mask.dtype != torch.bool:
        return mask
    return torch.zeros_like(mask, dtype=dtype).masked_fill_(~mask, -torch.inf)


def attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    **grouping: bool,  # enable_gqa, from PyTorch 2.5 on
) -> Any:
    options = {"dropout_p": dropout_p, "is_causal": is_causal, "scale": scale}
    with torch._C.DisableTorchFunction():
        stand_ins = map(_stand_in, (query, key, value, attn_mask))
        choice = aten._fused_sdp_choice(*stand_ins, **grouping, **options)
        mask = _additive(attn_mask, query.dtype)
        if choice == FLASH:
            flash = aten._scaled_dot_product_flash_attention_for_cpu
            return flash(query, key, value, attn_mask=mask, **options)[0]
        plain = aten._scaled_dot_product_attention_math
        return plain(query, key, value, mask, **grouping, **options)[0]
