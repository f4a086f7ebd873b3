"""Inductor writes the compiled back end's kernels for an L4, and Triton compiles them. None of them is run."""

import copy
import runpy

import numpy as np
import pytest
import torch
from torch._dynamo import exc
from torch._dynamo.device_interface import CudaInterface
from torch._dynamo.utils import TensorStaticReason
from torch._dynamo.variables import builder
from torch._inductor import scheduler
from torch._inductor.compile_fx import compile_fx
from torch._inductor.graph import GraphLowering
from torch._inductor.runtime import triton_helpers, triton_heuristics
from transformers import AutoConfig, AutoModelForCausalLM

from benchmarks.gpu import SHAPES
from corpusppl.schemas.protocol import ScoringProtocol
from corpusppl.transforms.inference import attention, hardware
from corpusppl.transforms.inference.backends import CompiledBackend
from corpusppl.transforms.inference.batches import lay_out
from corpusppl.transforms.inference.head import LogitCurve
from corpusppl.transforms.inference.probe import Traits
from corpusppl.transforms.inference.windows import cut_windows
from tests.support.fake_cuda import GPU, L4, fake_l4, needs_cuda_build

pytestmark = needs_cuda_build
triton = pytest.importorskip("triton")

CAPABILITY = 10 * L4.major + L4.minor
# The lengths of each batch's documents.
AT_LOAD = [[512] * 64, [10, 9, 6]]
LATER = [[2], [3], [64], [500], [1024] * 8, [1024] * 48]


class SourceWrittenError(Exception):
    """Stops Inductor before it would load its kernels onto the GPU."""


@pytest.fixture
def sources():
    """The source that Inductor writes for each graph. The graph itself then runs uncompiled, on the fake tensors."""
    written, compile_, is_static = [], torch.compile, builder.tensor_always_has_static_shape

    def keep_source(graph):
        written.append(graph.codegen()[0].value)
        raise SourceWrittenError

    def write_source(graph, inputs):
        # These two passes would make real tensors on the GPU.
        options = {"pattern_matcher": False, "joint_graph_constant_folding": False, "fx_graph_cache": False}
        with pytest.raises(exc.BackendCompilerFailed, match="SourceWrittenError"):
            compile_fx(copy.deepcopy(graph), inputs, config_patches=options)
        return graph

    def is_static_even_if_fake(tensor, *arguments, **options):
        """Dynamo knows a parameter by its exact type, which a fake one lacks."""
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        return (True, TensorStaticReason.PARAMETER) if is_parameter else is_static(tensor, *arguments, **options)

    with fake_l4() as patch:
        patch.setattr(torch, "compile", lambda function, **options: compile_(function, backend=write_source, **options))
        patch.setattr(GraphLowering, "compile_to_module", keep_source)
        patch.setattr(builder, "tensor_always_has_static_shape", is_static_even_if_fake)
        patch.setattr(scheduler, "has_triton", lambda: True)
        patch.setattr(torch.utils._triton, "triton_hash_with_backend", lambda: "")
        patch.setattr(CudaInterface, "get_device_properties", lambda _=None: L4)
        patch.setattr(CudaInterface, "get_compute_capability", lambda _=None: CAPABILITY)
        patch.setattr(CudaInterface, "is_bf16_supported", lambda **_: True)
        patch.setattr(attention.Packing, "__exit__", lambda *_: None)  # fake attention does not note that it ran
        yield written


def ptx_of_each_kernel(source, folder, monkeypatch):
    """The assembly, for the first of the block sizes among which Inductor would choose on the GPU."""
    compiled = []

    def compile_first(_size_hints, configs, triton_meta, *_, **__):
        def decorate(kernel):
            parsed = triton.compiler.ASTSource(
                kernel, triton_meta["signature"], configs[0].kwargs, triton_meta["configs"][0]
            )
            target = triton.backends.compiler.GPUTarget("cuda", CAPABILITY, L4.warp_size)
            compiled.append(triton.compile(parsed, target, {"num_warps": configs[0].num_warps}).asm["ptx"])

        return decorate

    monkeypatch.setattr(triton_helpers, "set_driver_to_gpu", lambda: None)
    monkeypatch.setattr(triton_heuristics, "cached_autotune", compile_first)
    path = folder / f"graph_{abs(hash(source))}.py"  # Triton reads a kernel's source from its file
    path.write_text(source.partition("async_compile.wait")[0])
    runpy.run_path(str(path))
    return compiled


def run_batches(backend, batches):
    for counts in map(np.array, batches):
        tokens = np.random.default_rng(0).integers(1, 5000, counts.sum())
        windows = cut_windows(counts, ScoringProtocol("default", 1024, 1024, 0))
        with torch.inference_mode(), hardware.using(GPU):
            assert backend.nll(lay_out(tokens, windows, 0, share=True)).shape == tokens.shape


def backend_of(shape):
    config = AutoConfig.for_model(**shape | {"num_hidden_layers": 2})
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval().requires_grad_(False)
    return CompiledBackend(model, Traits(LogitCurve(1.0, None)), GPU, torch.bfloat16)


@pytest.mark.parametrize("shape", ["gpt2", "llama-3.1-8b"])
def test_a_dense_model_gets_two_graphs_of_wide_kernels(shape, sources, tmp_path, monkeypatch):
    backend = backend_of(SHAPES[shape])
    run_batches(backend, AT_LOAD + LATER)
    assert (backend.name, len(sources)) == ("packed+compiled", 2)  # a layer, and a tile of the head
    kernels = [ptx for source in sources for ptx in ptx_of_each_kernel(source, tmp_path, monkeypatch)]
    assert len(kernels) == 8
    for ptx in kernels:
        assert any("ld.global" in line and ".v4.b32" in line for line in ptx.splitlines())  # 16 bytes at a time
        assert "div.rn.f64" not in ptx


def test_a_mixture_of_experts_is_compiled_only_at_load(sources, tmp_path, monkeypatch):
    backend = backend_of({"model_type": "qwen3_moe"})
    run_batches(backend, AT_LOAD)
    assert len(sources) == 3  # Inductor sorts few rows in another way than many
    run_batches(backend, LATER)
    assert (backend.name, len(sources)) == ("packed+compiled", 3)
    assert all(ptx_of_each_kernel(source, tmp_path, monkeypatch) for source in sources)
