"""CUDA's attention kernels that take all windows of a batch in one call."""

import inspect
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import varlen

# Before it had this option, `varlen_attn` took grouped key heads without being asked.
_GROUPED_HEADS = {"enable_gqa": True} if "enable_gqa" in inspect.signature(varlen.varlen_attn).parameters else {}
_CAUSAL = 1  # the memory-efficient kernel's name for this kind of mask


class Bounds(NamedTuple):
    offsets: Tensor  # [windows + 1], int32
    longest: int

    def for_queries_and_keys(self) -> tuple[Tensor, Tensor, int, int]:
        return self.offsets, self.offsets, self.longest, self.longest


def has_flash_kernel(query: Tensor, value: Tensor) -> bool:
    size = query.shape[-1]
    return query.is_cuda and query.dtype == torch.bfloat16 and size == value.shape[-1] <= 256 and size % 8 == 0


def attend_flash(
    query: Tensor, key: Tensor, value: Tensor, sinks: Tensor | None, scale: float, reach: int, windows: Bounds
) -> Tensor:
    """[rows, heads, head size] in and out. `sinks`, [heads], are the scores of one more key, whose value is zero."""
    options: dict[str, Any] = {"scale": scale, "window_size": (reach - 1, 0)}  # (-1, 0) is plainly causal
    options |= _GROUPED_HEADS | {"return_aux": varlen.AuxRequest(lse=True)}
    output, log_sum_exp = varlen.varlen_attn(query, key, value, *windows.for_queries_and_keys(), **options)
    if sinks is not None:
        output = output.mul_(torch.sigmoid(log_sum_exp.T - sinks)[..., None])  # the share that the sink leaves
    return output.contiguous()


def has_efficient_kernel(query: Tensor, value: Tensor) -> bool:
    return query.is_cuda and not torch.version.hip and query.shape[-1] % 8 == value.shape[-1] % 8 == 0


def attend_efficient(query: Tensor, key: Tensor, value: Tensor, scale: float, windows: Bounds) -> Tensor:
    """Slower than flash attention, but it takes float32 and any size of head. No public function gives it bounds."""
    operands = (repeat_heads(tensor, query.shape[1]).contiguous()[None] for tensor in (query, key, value))
    output: Tensor = torch.ops.aten._efficient_attention_forward(
        *operands, None, *windows.for_queries_and_keys(), 0.0, _CAUSAL, scale=scale
    )[0]
    return output[0]


def repeat_heads(tensor: Tensor, heads: int) -> Tensor:
    return tensor if tensor.shape[1] == heads else tensor.repeat_interleave(heads // tensor.shape[1], dim=1)
