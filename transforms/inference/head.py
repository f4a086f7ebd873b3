"""From hidden states to NLL, a tile of the vocabulary at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .batches import Batch
from .compiler import Compiler
from .hardware import matmul_for, to_device

TILE_SIZE = {"cpu": 512, "cuda": 4096}
LOG2_E = math.log2(math.e)

Tile = tuple[Tensor, Tensor | None]
"""The weight and the bias of some entries of the vocabulary."""


@dataclass(frozen=True)
class LogitCurve:
    """What a model does to its head's output: `scale * x`, soft-capped at `cap` if it has one."""

    scale: float
    cap: float | None

    def apply_(self, logits: Tensor) -> Tensor:
        if self.cap is not None:
            return logits.mul_(self.scale / self.cap).tanh_().mul_(self.cap)
        return logits if self.scale == 1 else logits.mul_(self.scale)


class HeadReached(Exception):  # noqa: N818
    """Carries the head's input out of the model's forward pass."""

    def __init__(self, hidden: Tensor) -> None:
        self.hidden = hidden


class HeadTap(nn.Module):
    """Takes the head's place, so that all that a model does before its head still happens."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("weight", torch.empty(0))  # some models cast to their head's dtype

    def forward(self, hidden: Tensor) -> Tensor:
        raise HeadReached(hidden)


def head_tiles(head: nn.Linear, size: int, *, centre: bool) -> tuple[Tensor, Callable[[], Iterator[Tile]]]:
    """The vector that is taken from each row of the weight, and a way to go through the tiles without keeping them.

    A shift of all logits leaves the softmax unchanged. GPT-2's lie near -100, where bfloat16 steps by 0.5.
    """
    weights = head.weight.detach().split(size)
    biases = [None] * len(weights) if head.bias is None else head.bias.detach().split(size)
    shift = torch.zeros(head.in_features, dtype=torch.float32)
    if centre:
        shift = sum((tile.float().sum(0) for tile in weights), shift) / head.out_features
    return shift, lambda: zip((tile - shift if centre else tile for tile in weights), biases, strict=True)


class TiledHead:
    def __init__(
        self, head: nn.Linear, curve: LogitCurve, device: torch.device, dtype: torch.dtype, compiler: Compiler | None
    ) -> None:
        self.curve, self.tile_size, self.compiler, self.dtype = curve, TILE_SIZE[device.type], compiler, dtype
        _, tiles = head_tiles(head, self.tile_size, centre=dtype != torch.float32 and curve.cap is None)
        self.tiles: Sequence[Callable[[Any], Tensor]] = [
            matmul_for(weight, bias, device, dtype, for_logits=True) for weight, bias in tiles()
        ]

    def operand(self, hidden: Tensor) -> Any:
        """The hidden states as every tile takes them."""
        return hidden.to(self.dtype)

    def exact_logits(self, hidden: Tensor, rows: Tensor, batch: Batch) -> Tensor | None:
        """[targets], if the tiles' own logits are to be replaced by these."""
        return None

    def nll(self, hidden: Tensor, batch: Batch) -> Tensor:
        """[scored rows, hidden size] -> [targets]"""
        rows = to_device(batch.target_rows, hidden.device)
        columns = to_device(batch.target_ids % self.tile_size, hidden.device)
        cuts = np.searchsorted(batch.target_ids, np.arange(len(self.tiles) + 1) * self.tile_size).tolist()
        operand, exact = self.operand(hidden), self.exact_logits(hidden, rows, batch)
        # Allocate the results first. Allocated between tiles, they would fragment the heap by gigabytes.
        target_logits = hidden.new_empty(len(rows), dtype=torch.float32) if exact is None else exact
        tile_sums = hidden.new_empty(len(self.tiles), len(hidden), dtype=torch.float32)
        for tile, tile_sum, begin, end in zip(self.tiles, tile_sums, cuts, cuts[1:], strict=False):
            logits = self.curve.apply_(tile(operand))  # [scored rows, tile size]
            if end > begin and exact is None:
                target_logits[begin:end] = logits[rows[begin:end], columns[begin:end]]
            elif end > begin:
                logits[rows[begin:end], columns[begin:end]] = target_logits[begin:end]
            tile_sum.copy_(self._log_sum_exp(logits))
            del logits
        return tile_sums.logsumexp(0)[rows] - target_logits

    def _log_sum_exp(self, logits: Tensor) -> Tensor:
        if self.compiler and logits.shape[1] == self.tile_size:  # the narrower last tile is not worth a graph
            result: Tensor = self.compiler.run(_log_sum_exp, logits)
            return result
        return _log_sum_exp_in_place(logits)


def _log_sum_exp(logits: Tensor) -> Tensor:
    return logits.logsumexp(-1)


def _log_sum_exp_in_place(logits: Tensor) -> Tensor:
    # The floor keeps a tile of banned tokens, all -inf, from giving NaN.
    top = logits.amax(-1, keepdim=True).clamp_(min=torch.finfo(logits.dtype).min)
    return logits.sub_(top).mul_(LOG2_E).exp2_().sum(-1).log_().add_(top[:, 0])
