"""Fake CUDA tensors, which have dtypes, devices and sizes but no values, on a machine without a GPU."""

from contextlib import contextmanager, nullcontext
from functools import cache
from types import SimpleNamespace

import pytest
import torch
from torch._subclasses import FakeTensorMode

from corpusppl.transforms.inference import attention

GPU = torch.device("cuda:0")
L4 = SimpleNamespace(
    name="NVIDIA L4",
    major=8,
    minor=9,
    multi_processor_count=58,
    max_threads_per_multi_processor=1536,
    regs_per_multiprocessor=65536,
    warp_size=32,
    memory_clock_rate=6_251_000,
    memory_bus_width=192,
)
needs_cuda_build = pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="torch was built without CUDA")


@contextmanager
def fake_l4():
    """Gives a `MonkeyPatch` that ends with the block."""
    with pytest.MonkeyPatch.context() as patch, FakeTensorMode(allow_non_fake_inputs=True):
        patch.setattr(torch.cuda, "device", nullcontext)
        patch.setattr(torch.cuda, "get_device_properties", lambda _=None: L4)
        patch.setattr(torch.cuda, "get_device_capability", lambda _=None: (L4.major, L4.minor))
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
        patch.setattr(torch.nn.Module, "to", _move)
        patch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
        # A cache of its own, or a later test on a real GPU would be given a fake mask.
        patch.setattr(attention, "_widest_mask", cache(attention._widest_mask.__wrapped__))
        yield patch


def make_fake(model):
    """Call it inside `fake_l4`."""
    _convert(model, lambda tensor: torch.empty(tensor.shape, dtype=tensor.dtype))


def _move(model, device):
    """`Module.to` swaps tensors in place, which fake ones do not allow."""
    _convert(model, lambda tensor: tensor.to(device))


def _convert(model, convert):
    for module in model.modules():
        for tensors in (module._parameters, module._buffers):
            tensors.update({name: convert(tensor) for name, tensor in tensors.items() if tensor is not None})
