"""Llama-3.1-8B's shape, and small models of many families, on fake CUDA tensors."""

import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, varlen
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoConfig, AutoModelForCausalLM

from corpusppl.schemas.protocol import ScoringProtocol
from corpusppl.transforms.inference import hardware
from corpusppl.transforms.inference.backends import PackedBackend, PaddedBackend
from corpusppl.transforms.inference.batches import lay_out
from corpusppl.transforms.inference.head import LogitCurve
from corpusppl.transforms.inference.probe import Traits, probe_model, random_texts
from corpusppl.transforms.inference.windows import cut_windows
from tests.inference.test_scorer import TOKENS, WINDOWS
from tests.support import models
from tests.support.fake_cuda import GPU, fake_l4, make_fake, needs_cuda_build

pytestmark = needs_cuda_build

GIB = 1 << 30
L4_BYTES = 21.5 * GIB  # what is left of its 24 GB beside CUDA's own state
WIDTH, INNER, DEPTH, VOCABULARY = 4096, 14336, 32, 128_256
PARAMETERS = 8_030_261_248
# The layers are alike, and free their activations. So a few are run, and the others count only as weights.
LAYERS = 3
BYTES_OF_OTHER_LAYERS = 2 * (DEPTH - LAYERS) * (3 * WIDTH * INNER + 2 * WIDTH * (WIDTH + 1024) + 2 * WIDTH)
WAITS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Recorder(TorchDispatchMode):
    """Notes each operation on the GPU, and follows the memory that its results hold."""

    def __init__(self):
        super().__init__()
        self.calls, self.waits, self.storages = [], [], weakref.WeakKeyDictionary()
        self.peak = 0

    @property
    def held(self):
        return BYTES_OF_OTHER_LAYERS + sum(self.storages.values())

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if operator is torch.ops.prim.device.default:
            return result
        inputs, outputs = ([t for t in tree_leaves(tree) if torch.is_tensor(t)] for tree in ((args, kwargs), result))
        name, devices = operator.overloadpacket.__name__, {t.device.type for t in inputs + outputs if t.ndim}
        if "cuda" in devices:
            self.calls.append(SimpleNamespace(name=name, operator=operator, args=args_without_tensors(args)))
            is_queued = (kwargs or {}).get("non_blocking") and outputs[0].is_cuda
            # Indexing has a dynamic shape only with a mask.
            is_by_number = name == "index" and all(t.dtype != torch.bool for t in inputs)
            if ("cpu" in devices and not is_queued) or (WAITS & set(operator.tags) and not is_by_number):
                self.waits.append(name)
        self.storages.update({t.untyped_storage(): t.untyped_storage().nbytes() for t in outputs if t.is_cuda})
        self.peak = max(self.peak, self.held)
        return result


def args_without_tensors(args):
    return [
        argument.dtype if torch.is_tensor(argument) else argument for argument in args if not isinstance(argument, list)
    ]


@pytest.fixture(scope="module")
def rehearsal():
    """One batch of the largest size that an L4 is given, with cuDNN on offer as on an H100."""
    shape = {"hidden_size": WIDTH, "intermediate_size": INNER, "num_hidden_layers": LAYERS, "vocab_size": VOCABULARY}
    config = AutoConfig.for_model("llama", num_attention_heads=32, num_key_value_heads=8, **shape)
    with fake_l4() as patch, Recorder() as recorder:
        patch.setattr(torch.cuda, "mem_get_info", lambda _: (int(L4_BYTES - recorder.held), L4_BYTES))
        patch.setattr(varlen, "_cudnn_version_and_major_capability", lambda _: (92800, 9), raising=False)
        patch.setattr(varlen, "_should_use_cudnn", lambda _: True, raising=False)
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
        model.requires_grad_(False)
        backend = PackedBackend(model, Traits(LogitCurve(1.0, None)), GPU, torch.bfloat16)
        loaded, budget = recorder.held, hardware.batch_slots(GPU, 4 * WIDTH)
        # A planned batch may exceed the budget by half.
        counts = np.array([1, 7, 300, *[2048] * (3 * budget // 2 // 2048)])
        tokens = np.random.default_rng(0).integers(1, VOCABULARY, counts.sum())
        batch = lay_out(tokens, cut_windows(counts, ScoringProtocol("default", 2048, 1024, 0)), 0, share=True)
        recorder.calls, recorder.waits = [], []
        with torch.inference_mode(), hardware.using(GPU):
            nll = backend.nll(batch)
        assert (nll.shape, nll.dtype, nll.device) == (tokens.shape, torch.float32, GPU)
        return SimpleNamespace(
            calls=recorder.calls, waits=recorder.waits, peak=recorder.peak, loaded=loaded, budget=budget
        )


def test_every_product_is_in_bfloat16(rehearsal):
    products = [call for call in rehearsal.calls if call.name in ("linear", "mm", "addmm")]
    assert len(products) == 7 * LAYERS + -(-VOCABULARY // 4096)
    assert {dtype for call in products for dtype in call.args[:2]} == {torch.bfloat16}


def test_attention_takes_the_flash_kernel_and_not_cudnn(rehearsal):
    calls = [call for call in rehearsal.calls if "attn" in call.name or "attention" in call.name]
    assert [(call.name, call.args[:3]) for call in calls] == [("_varlen_attn", [torch.bfloat16] * 3)] * LAYERS
    # Flash is the operator's default, and trailing defaults are left out.
    assert not any(type(a) is int and a == SDPBackend.CUDNN_ATTENTION.value for call in calls for a in call.args)
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_the_host_never_waits_for_the_device(rehearsal):
    assert rehearsal.waits == []


def test_the_model_and_a_large_batch_fit_an_l4(rehearsal):
    assert rehearsal.loaded == pytest.approx(2 * PARAMETERS, rel=1e-3)
    assert rehearsal.budget > 8192
    assert rehearsal.loaded + GIB < rehearsal.peak < L4_BYTES - GIB


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
# Phi-3 makes its rotary frequencies as constants, which fake tensors would copy to a real GPU.
@pytest.mark.parametrize("family", sorted(models.FAMILIES.keys() - {"phi3"}))
def test_no_family_mixes_devices(family, dtype):
    """Fake tensors refuse an operation on two devices, as real ones do."""
    kind = {"packed": PackedBackend, "padded": PaddedBackend}[models.FAMILIES[family][0]]
    model = models.build(family).requires_grad_(False)
    traits = probe_model(model, random_texts(models.VOCABULARY, 3, 10)).traits
    with fake_l4():
        make_fake(model)
        backend = kind(model, traits, GPU, dtype)
        windows = max(backend.plan(TOKENS, WINDOWS, 1000, 1), key=len)
        with torch.inference_mode(), hardware.using(GPU):
            nll = backend.nll(lay_out(TOKENS, windows, 0, share=backend.packs))
    assert (len(nll), nll.dtype, nll.device) == (windows.target_counts.sum(), torch.float32, GPU)
