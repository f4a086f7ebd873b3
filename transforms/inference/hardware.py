"""What differs between devices: the matmul, transfers, threads and memory."""

import gc
import platform
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import cast

import torch
from torch import Tensor

from ...schemas.protocol import Precision
from ..arrays import Ints
from .gpus import cudnn_attention

Matmul = Callable[[Tensor], Tensor]

CPU_BATCH_SLOTS = 1024
GPU_BATCH_SLOTS = 32768
# CUDA's attention kernels give each window a block on an axis of their grid, which holds no more than this.
MOST_WINDOWS = 65535
CACHED_ELEMENTS = 1 << 18
# More Python threads than this would queue for the interpreter's lock.
MAX_STREAMS = 4


def float_dtype(device: torch.device, precision: Precision) -> torch.dtype:
    """Beside int8's linear layers, attention and experts run in the device's usual precision."""
    is_fast_gpu = device.type == "cuda" and precision == "int8" and torch.cuda.get_device_capability(device)[0] >= 8
    return torch.bfloat16 if is_fast_gpu or precision == "bfloat16" else torch.float32


def cpu_cores() -> int:
    """The physical cores, or what OMP_NUM_THREADS allows."""
    return torch.get_num_threads()


def cpu_has_bfloat16() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def prefers_onednn() -> bool:
    # On AVX2, oneDNN and torch's default matmul are level.
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def default_matmul_is_slow() -> bool:
    """MKL, which torch's fused attention calls too, leaves AVX-512 unused on AMD."""
    return prefers_onednn() and "AMD" in torch.cpu.get_capabilities()["cpu_name"]


# These two functions and `int8_matmul_for` use torch's private operators, since no public one takes a packed weight.
def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none") -> Tensor:
    return cast(Tensor, torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, activation, [], ""))


def onednn_pack(weight: Tensor) -> Tensor:
    return cast(Tensor, torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), CPU_BATCH_SLOTS))


def matmul_for(
    weight: Tensor, bias: Tensor | None, device: torch.device, dtype: torch.dtype, *, for_logits: bool = False
) -> Matmul:
    """`x @ weight.T + bias` by the device's fastest routine, on operands of `dtype`. Gives float32."""
    emulated = device.type == "cpu" and dtype == torch.bfloat16 and not cpu_has_bfloat16()
    # Without bfloat16 instructions, a float32 matmul of the rounded operands is ten times as fast.
    compute_dtype = torch.float32 if emulated else dtype
    weight = weight.detach().to(dtype).to(device, compute_dtype)
    if device.type == "cuda" and dtype == torch.bfloat16 and for_logits:
        return partial(_float32_logits, weight, None if bias is None else bias.detach().to(device, torch.float32))
    bias = None if bias is None else bias.detach().to(dtype).to(device, compute_dtype)

    multiply: Matmul
    if device.type == "cpu" and prefers_onednn():
        multiply = partial(onednn_linear, weight=onednn_pack(weight), bias=bias)
    elif device.type == "cpu" and bias is not None and compute_dtype == torch.float32:
        multiply = partial(_multiply_then_add, weight, bias)
    else:
        # torch.compile takes a parameter's sizes as constants. With variable ones it would load a value at a time.
        multiply = partial(torch.nn.functional.linear, weight=torch.nn.Parameter(weight, False), bias=bias)
    if dtype == torch.float32:
        return multiply
    # The result is rounded even when emulated, so that every CPU gives the same accuracy.
    return lambda x: multiply(x.to(dtype).to(compute_dtype)).to(dtype).float()


def int8_operand_(values: Tensor) -> Tensor:
    """Round float32 values, overwriting them, to the bytes that the products of `int8_matmul_for` take."""
    # x86 multiplies unsigned bytes by signed ones.
    offset, dtype = (128, torch.uint8) if _takes_onednn_int8(values.device) else (0, torch.int8)
    # At this size a float32 steps by one, so the sum is rounded and its lowest byte is the value. A cast is slower.
    return values.add_(1.5 * 2**23 + offset).view(torch.int32).to(dtype)


def cache_sized(rows: Tensor) -> Sequence[Tensor]:
    """Pieces that stay in a CPU's cache through a chain of elementwise steps."""
    return rows.split(max(CACHED_ELEMENTS // rows.shape[1], 1)) if rows.is_cpu else [rows]


def int8_matmul_for(weight: Tensor, scales: Tensor, device: torch.device) -> Matmul:
    """`(x @ weight.T) * scales` with exact sums, as a new float32 tensor. The input size is a multiple of eight."""
    outputs, input_size = weight.shape
    if _takes_onednn_int8(device):
        packed = torch.ops.onednn.qlinear_prepack(weight, [CPU_BATCH_SLOTS, input_size])
        # After the weight's scales: its zero points, no bias, an unscaled float32 result, and no activation.
        rest: tuple[object, ...] = torch.zeros(outputs, dtype=torch.int64), None, 1.0, 0, torch.float32, "none", [], ""
        return lambda x: torch.ops.onednn.qlinear_pointwise.default(x, 1.0, 128, packed, scales, *rest)

    # CUDA's kernel wants more than 16 rows, and outputs in multiples of eight.
    weight, scales = torch.nn.functional.pad(weight, (0, 0, 0, -outputs % 8)).to(device), scales.to(device)

    def multiply(x: Tensor) -> Tensor:
        padded = x if len(x) > 16 else torch.nn.functional.pad(x, (0, 0, 0, 32 - len(x)))
        return torch._int_mm(padded, weight.T)[: len(x), :outputs] * scales

    return multiply


def _takes_onednn_int8(device: torch.device) -> bool:
    """Without VNNI, torch's own int8 matmul is thirty times as slow as float32."""
    return device.type == "cpu" and platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()


def _multiply_then_add(weight: Tensor, bias: Tensor, x: Tensor) -> Tensor:
    """Faster than addmm, which first copies the bias into every row."""
    return (x @ weight.T).add_(bias)


def _float32_logits(weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    logits = torch.mm(x.to(weight.dtype), weight.T, out_dtype=torch.float32)
    return logits if bias is None else logits.add_(bias)


@contextmanager
def using(device: torch.device) -> Iterator[None]:
    """What a batch needs around it. Compiled kernels launch on the thread's current GPU."""
    if device.type == "cuda":
        with torch.cuda.device(device), cudnn_attention.off():
            yield
    else:
        yield


def to_device(array: Ints, device: torch.device) -> Tensor:
    """Copy to the device without waiting for the work that it has queued."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def batch_slots(device: torch.device, widest_layer: int) -> int:
    """The token budget of a batch."""
    if device.type == "cpu":
        return CPU_BATCH_SLOTS
    torch.cuda.empty_cache()
    free_bytes, _ = torch.cuda.mem_get_info(device)
    # A gated MLP holds about four float32 tensors of its full width. Half stays free for the rest.
    return max(min(free_bytes // 2 // (4 * 4 * widest_layer), GPU_BATCH_SLOTS), 1)


def release_gpu_memory() -> None:
    gc.collect()  # a failed compile leaves its frames, and so the model, in reference cycles
    torch.cuda.empty_cache()


def start_streams(streams: int, cores: int) -> ThreadPoolExecutor:
    """Threads that each run whole batches on their share of the cores.

    Unlike threads that split each operation, they never wait for one another.
    """
    one_at_a_time = threading.Lock()

    def take_share() -> None:
        with one_at_a_time:
            default = torch.get_num_threads()
            torch.set_num_threads(max(cores // streams, 1))
            # That also set the default for threads yet to start. Only another thread can put it back.
            restore = threading.Thread(target=torch.set_num_threads, args=(default,))
            restore.start()
            restore.join()

    return ThreadPoolExecutor(streams, "corpusppl-scorer", take_share)
