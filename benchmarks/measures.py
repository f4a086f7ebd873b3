"""The roof, and a model's arithmetic. This needs only torch and transformers."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from transformers.pytorch_utils import Conv1D

from corpusppl.transforms.inference import hardware
from corpusppl.transforms.inference.windows import Windows
from corpusppl.transforms.model.process import tune_process


def needed_flops(model: Any, windows: Windows) -> float:
    """Matrix arithmetic for these windows: all layers on every input, causal attention, the head on targets."""
    head, config = model.get_output_embeddings(), model.config
    linears = (module for module in model.modules() if isinstance(module, torch.nn.Linear | Conv1D))
    body = sum(module.weight.numel() for module in linears if module is not head)
    width = config.num_attention_heads * getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
    lengths = windows.input_lengths.astype(np.float64)
    attention = config.num_hidden_layers * width * (lengths * (lengths + 1)).sum()
    return 2.0 * float(body * lengths.sum() + attention + head.weight.numel() * windows.target_counts.sum())


def cpu_roof(precision: str, seconds: float = 1.0) -> float:
    """The best sustained FLOP/s of any routine, with the cores working together or each on its own."""
    tune_process()
    native = precision == "bfloat16" and hardware.cpu_has_bfloat16()
    x, weight = (torch.randn(rows, 1024).to(torch.bfloat16 if native else torch.float32) for rows in (1024, 2048))
    routines: list[Callable[[], object]] = [partial(torch.mm, x, weight.T.contiguous())]
    with suppress(RuntimeError, AttributeError):  # a build without oneDNN
        routines.append(partial(hardware.onednn_linear, x, hardware.onednn_pack(weight)))
    if precision == "int8":
        multiply = hardware.int8_matmul_for(weight.to(torch.int8), torch.ones(len(weight)), x.device)
        routines = [partial(multiply, hardware.int8_operand_(x))]

    def rate(routine: Callable[[], object]) -> float:
        routine()
        calls, began = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - began) < seconds:
            routine()
            calls += 1
        return calls * 2 * len(x) * weight.numel() / elapsed

    def together(pool: ThreadPoolExecutor, streams: int) -> float:
        with pool:
            return max(sum(pool.map(rate, [routine] * streams)) for routine in routines)

    cores = hardware.cpu_cores()
    return max(together(hardware.start_streams(streams, cores), streams) for streams in {1, cores})


def rms(errors: Any) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))
