"""Causal attention over packed windows, plugged into transformers' attention interface."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

from ..arrays import offsets_of
from .attention_by_head import ByHead, ByHeadInBfloat16
from .attention_on_gpu import (
    Bounds,
    attend_efficient,
    attend_flash,
    has_efficient_kernel,
    has_flash_kernel,
    repeat_heads,
)
from .batches import Batch
from .hardware import cpu_has_bfloat16, default_matmul_is_slow, to_device
from .head import HeadReached

IMPLEMENTATION = "corpusppl"
# Each block of queries reads only the keys up to its own end, which skips most of the masked half.
QUERY_BLOCK = {"cpu": 192, "cuda": 1024}
# With fewer attention scores than this for each key head, the cost of a call outweighs oneDNN's faster matmul.
WORTH_A_CALL = 24_000


class Packing:
    """Where the windows of the running batch lie, for the layers that need to know."""

    def __init__(
        self, batch: Batch, device: torch.device, dtype: torch.dtype, last_layer: frozenset[int], query_block: int
    ) -> None:
        self.batch = batch
        self.dtype = dtype
        self.is_rounded = dtype != torch.float32
        self.last_layer = last_layer
        self.query_block = query_block
        self.rows = len(batch.input_ids)
        self.runs = batch.runs()
        self.offsets = offsets_of(batch.lengths)
        self.bounds = Bounds(to_device(self.offsets.astype(np.int32), device), int(batch.lengths[-1]))
        self.scored_rows = to_device(batch.scored_rows, device)
        self.shares_rows = self.rows < len(batch.row_of_slot)
        self.row_of_slot = to_device(batch.row_of_slot, device)
        self.slot_of_row = to_device(batch.slot_of_row, device)
        self.attended = self.past_last_attention = False

    def __enter__(self) -> None:
        self._token = current_packing.set(self)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        current_packing.reset(self._token)
        # transformers only warns when it cannot replace a model's attention, which would then cross documents.
        if kind in (None, HeadReached) and not self.attended:
            raise NotImplementedError("the model keeps its own attention")


# Not every architecture hands extra arguments down to its layers.
current_packing: ContextVar[Packing] = ContextVar("current_packing")


@dataclass(frozen=True)
class Reach:
    """Stands in for a mask: a query sees this many keys, its own included. Zero means all."""

    keys: int


def describe_mask(*, local_size: int | None = None, use_vmap: bool = False, **_: Any) -> Reach:
    if use_vmap:
        raise NotImplementedError("the model adds rules of its own to the attention mask")
    return Reach(local_size or 0)


def packed_attention(
    module: torch.nn.Module,
    query: Tensor,  # [1, heads, rows, head size]
    key: Tensor,  # [1, key heads, rows, head size]
    value: Tensor,
    attention_mask: object,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,  # [heads], the scores of attention sinks
    **_: Any,
) -> tuple[Tensor, None]:
    if not isinstance(attention_mask, Reach):
        raise NotImplementedError("the model's attention has a mask of its own")
    attend: Callable[..., Tensor]
    if torch.compiler.is_compiling():
        # Compiled code can read neither `current_packing` nor the CPU's flags. It is for bfloat16 on a GPU.
        attend, dtype = _attend_opaquely, attention_dtype(True, torch.bfloat16, softcap)
    else:
        packing = current_packing.get()
        attend, dtype = _attend, attention_dtype(query.is_cuda, packing.dtype, softcap)
        if packing.past_last_attention:
            raise NotImplementedError("the model attends again after its last layer")
        packing.past_last_attention = id(module) in packing.last_layer
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    query, key, value = (tensor[0].transpose(0, 1).to(dtype) for tensor in (query, key, value))
    output = attend(query, key, value, s_aux, scale, attention_mask.keys, softcap or 0.0)[None]
    # Compiled code would spend a kernel on widening this, only for the next linear layer to narrow it again.
    return output if torch.compiler.is_compiling() else output.float(), None


def attention_dtype(on_gpu: bool, precision: torch.dtype, softcap: float | None) -> torch.dtype:
    """The run's precision where a fused kernel is fast in it, else float32. No fused kernel has a soft-cap."""
    has_fast_kernel = not softcap and (on_gpu or (cpu_has_bfloat16() and not default_matmul_is_slow()))
    return precision if has_fast_kernel else torch.float32


def _attend(
    query: Tensor, key: Tensor, value: Tensor, sinks: Tensor | None, scale: float, reach: int, softcap: float
) -> Tensor:
    """[rows, heads, head size] in and out."""
    packing = current_packing.get()
    packing.attended = True
    if packing.shares_rows:
        query, key, value = (tensor.index_select(0, packing.row_of_slot) for tensor in (query, key, value))
    if has_flash_kernel(query, value):
        output = attend_flash(query, key, value, sinks, scale, reach, packing.bounds)
    elif sinks is not None:
        raise NotImplementedError("the model has attention sinks, which need bfloat16 on a GPU to be packed")
    elif has_efficient_kernel(query, value) and not softcap and not 0 < reach < packing.bounds.longest:
        output = attend_efficient(query, key, value, scale, packing.bounds)
    else:
        output = _attend_by_length(query, key, value, scale, reach, softcap, packing)
    return output.index_select(0, packing.slot_of_row) if packing.shares_rows else output


# An operator of its own keeps the window layout out of the compiled graph, so one graph serves all batches.
_attend_opaquely = torch.library.custom_op("corpusppl::attend", _attend, mutates_args=())
_attend_opaquely.register_fake(lambda query, key, value, *_: query.new_empty(*query.shape[:2], value.shape[2]))


def _attend_by_length(
    query: Tensor, key: Tensor, value: Tensor, scale: float, reach: int, softcap: float, packing: Packing
) -> Tensor:
    output = query.new_zeros(*query.shape[:2], value.shape[2])
    batch, block = packing.batch, packing.query_block
    unwanted = batch.unscored if packing.past_last_attention else batch.borrowed  # [windows], leading queries
    uses_onednn = not (softcap or query.is_cuda) and default_matmul_is_slow()
    for window, count in packing.runs:
        length, skipped = int(batch.lengths[window]), int(unwanted[window : window + count].min())
        slots = slice(packing.offsets[window], packing.offsets[window + count])
        # [windows, heads, length, head size]
        q, k, v, out = (t[slots].unflatten(0, (count, length)).transpose(1, 2) for t in (query, key, value, output))
        by_head = None
        if uses_onednn and min(length - skipped, block) * length * q.shape[1] >= WORTH_A_CALL * k.shape[1]:
            by_head = (ByHeadInBfloat16 if packing.is_rounded and cpu_has_bfloat16() else ByHead)(q, k, v, scale)
        elif length - skipped > block:
            k, v = k.contiguous(), v.contiguous()
        for begin in range(skipped, length, block):
            end = min(begin + block, length)
            keys = slice(max(begin - reach + 1, 0) if reach else 0, end)
            mask = _causal_mask(end - begin, end - keys.start, reach, q.device, q.dtype)
            if by_head:
                by_head.attend(slice(begin, end), keys, mask if reach else mask[:, begin:], out[:, :, begin:end])
            else:
                operands = q[:, :, begin:end], k[:, :, keys], v[:, :, keys]
                out[:, :, begin:end] = _attend_block(*operands, mask, scale, softcap)
    return output


def _attend_block(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float, softcap: float) -> Tensor:
    if softcap or query.is_cuda:  # CUDA's kernel for masked attention wants equal numbers of heads
        key, value = (repeat_heads(tensor, query.shape[1]) for tensor in (key, value))
    if softcap:
        scores = (query @ key.mT).mul_(scale / softcap).tanh_().mul_(softcap).add_(mask)
        return scores.softmax(-1) @ value
    return torch.nn.functional.scaled_dot_product_attention(
        query, key, value, mask, scale=scale, enable_gqa=key.shape[1] < query.shape[1]
    )


def _causal_mask(queries: int, keys: int, reach: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """The additive mask of the last `queries` of `keys` positions."""
    width = max(1 << (keys - 1).bit_length(), QUERY_BLOCK[device.type])
    return _widest_mask(width, reach, device, dtype)[-queries:, -keys:].contiguous()


@lru_cache(maxsize=32)
def _widest_mask(keys: int, reach: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    places = torch.arange(keys, device=device)
    distance = places[-QUERY_BLOCK[device.type] :, None] - places
    hidden = (distance < 0) | (distance >= (reach or keys))
    return torch.zeros(hidden.shape, device=device, dtype=dtype).masked_fill_(hidden, -torch.inf)


AttentionInterface.register(IMPLEMENTATION, packed_attention)
AttentionMaskInterface.register(IMPLEMENTATION, describe_mask)
