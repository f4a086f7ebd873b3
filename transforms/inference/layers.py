"""Faster stand-ins for the layers that transformers' architectures share."""

import inspect
import math
import weakref
from collections.abc import Container
from typing import Any

import torch
from torch import Tensor, nn
from transformers import activations
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.pytorch_utils import Conv1D

from .attention import current_packing
from .hardware import Matmul, cache_sized, matmul_for
from .hybrids import is_experts, tune_hybrid_layer

TANH_GELUS = (activations.NewGELUActivation, activations.GELUTanh, activations.FastGELUActivation)


class Linear(nn.Module):
    """A linear layer on the device's fastest matmul. Float32 comes out, whatever the operands."""

    def __init__(self, matmul: Matmul, device: torch.device, *, is_last: bool) -> None:
        super().__init__()
        self.matmul = matmul
        self.is_last = is_last
        # Some models look here for the dtype that the layer accepts.
        self.weight = torch.empty(0, device=device)

    def forward(self, x: Tensor) -> Tensor:
        if self.is_last:
            packing = current_packing.get()
            rows = packing.scored_rows
            # After the last attention no row affects another, so unscored rows can be left at zero.
            if packing.past_last_attention and x.shape[:-1] == (1, packing.rows) and len(rows) < packing.rows:
                scored = self.matmul(x.index_select(1, rows))
                return scored.new_zeros(1, packing.rows, scored.shape[-1]).index_copy_(1, rows, scored)
        return self.matmul(x)


class TanhGelu(nn.Module):
    """GELU's tanh form as x / (1 + 2^z), z = LINEAR x + CUBIC x^3. On a CPU, exp2 is much faster than tanh."""

    LINEAR = -2 * math.sqrt(2 / math.pi) / math.log(2)
    CUBIC = 0.044715 * LINEAR

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        output = torch.empty_like(rows)
        for piece, z in zip(cache_sized(rows), cache_sized(output), strict=True):
            torch.mul(piece, piece, out=z).mul_(self.CUBIC).add_(self.LINEAR).mul_(piece)
            torch.div(piece, z.exp2_().add_(1), out=z)
        return output.view(x.shape)


def decoder_layers(model: nn.Module) -> list[nn.Module]:
    decoder = model.get_decoder()  # type: ignore[operator]
    return [module for module in decoder.modules() if isinstance(module, GradientCheckpointingLayer)]


def is_linear(module: nn.Module) -> bool:
    """Exact types only: a subclass may compute something else."""
    return type(module) in (nn.Linear, Conv1D)


def is_row_wise(module: nn.Module) -> bool:
    """Whether it is a norm or a dense MLP, and takes nothing but the hidden states."""
    is_dense = not any(map(is_experts, module.modules()))
    has_one_input = len(inspect.signature(module.forward).parameters) == 1
    return type(module).__name__.endswith(("MLP", "RMSNorm")) and is_dense and has_one_input


def attend_in_bfloat16(attention: nn.Module, device: torch.device) -> None:
    """Tuned linear layers give float32, for which a GPU has no fast attention."""
    forward, reference = type(attention).forward, weakref.ref(attention)

    def autocast_forward(*args: Any, **kwargs: Any) -> Any:
        with torch.autocast(device.type, torch.bfloat16):
            return forward(reference(), *args, **kwargs)

    attention.forward = autocast_forward


def linear_layers(model: nn.Module) -> list[str]:
    return [name for name, module in model.named_modules() if is_linear(module)]


def weight_of(linear: Any) -> Tensor:
    """[outputs, input size]"""
    weight: Tensor = linear.weight.detach()
    return weight.T if isinstance(linear, Conv1D) else weight


def tune_layers(
    model: nn.Module, device: torch.device, dtype: torch.dtype, last_layer: frozenset[int], skipped: Container[str] = ()
) -> None:
    """Swap layers in place, one at a time, so that the weights never exist twice. `last_layer` has modules' ids."""
    for name in [name for name, _ in model.named_modules()]:
        module: Any = model.get_submodule(name)
        if is_linear(module) and name not in skipped:
            matmul = matmul_for(weight_of(module), module.bias, device, dtype)
            model.set_submodule(name, Linear(matmul, device, is_last=id(module) in last_layer))
        elif type(module) in TANH_GELUS:
            # GPT-2 spells its GELU out. On a GPU that is eight kernels, or a compiled one that divides in float64.
            model.set_submodule(name, TanhGelu() if device.type == "cpu" else nn.GELU("tanh"))
        elif device.type == "cpu":
            tune_hybrid_layer(module, dtype)


def place_weights(model: nn.Module, device: torch.device, dtype: torch.dtype, *, autocast: bool, compact: bool) -> None:
    """Move what is left of the model: large matrices as `dtype`, all else as float32.

    `compact` keeps embedding tables in 16 bits. It also copies each tensor, so that the checkpoint's file is unmapped.
    """
    tables = [module for module in model.modules() if isinstance(module, nn.Embedding)]
    table_dtypes = {id(table.weight): _table_dtype(table.weight.dtype, device, dtype) for table in tables}
    if compact:
        table_dtypes = {id(table.weight): narrow_dtype(table.weight) for table in tables}
    for module in model.modules():
        is_narrow = is_experts(module) or (autocast and isinstance(module, nn.Linear | Conv1D))
        for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
            kept = table_dtypes.get(id(tensor), dtype if is_narrow else torch.float32)
            is_plain_float = tensor.dtype in (torch.float32, torch.bfloat16, torch.float16)
            tensor.data = tensor.data.to(kept if is_plain_float else tensor.dtype, copy=compact)
        if is_experts(module) and dtype != torch.float32:
            module.register_forward_pre_hook(_narrow_input)
        if (is_experts(module) or module in tables) and (compact or dtype != torch.float32):
            module.register_forward_hook(lambda _module, _args, output: output.float())
    model.to(device)


def narrow_dtype(table: Tensor) -> torch.dtype:
    """float16 has three more bits than bfloat16, and ample range for an embedding."""
    return torch.float16 if table.dtype == torch.float32 else table.dtype


def _table_dtype(stored: torch.dtype, device: torch.device, dtype: torch.dtype) -> torch.dtype:
    """An embedding table can take gigabytes. It is narrow where that loses nothing, and where memory is scarce."""
    return dtype if stored == dtype or device.type == "cuda" else torch.float32


def _narrow_input(_module: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
    return (args[0].bfloat16(), *args[1:])
