"""What only a real GPU shows. Like test_scorer.py, which runs every family on one too, this needs no Beam."""

import gc
from functools import partial

import numpy as np
import pytest
import torch

from corpusppl.schemas.protocol import ScoringProtocol
from corpusppl.transforms.inference import hardware
from corpusppl.transforms.inference.scorer import Scorer
from corpusppl.transforms.inference.windows import cut_windows
from tests.support import models

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

GPU = "cuda:0"
PROTOCOL = ScoringProtocol("default", 600, 400, 0)
MEAN_ERROR = {"float32": 1e-4, "bfloat16": 0.06}
LATENT_ATTENTION = dict.fromkeys(["q_lora_rank", "kv_lora_rank", "qk_nope_head_dim", "v_head_dim"], 16) | {
    "qk_rope_head_dim": 8,
    "num_key_value_heads": 4,
    "dim_model_base": 32,
}


def loader(family="llama", **changes):
    return partial(models.build, family, max_position_embeddings=PROTOCOL.window, **changes)


def documents(counts, seed=0):
    counts = np.array(counts)
    return np.random.default_rng(seed).integers(2, models.VOCABULARY, counts.sum()), cut_windows(counts, PROTOCOL)


def mean_error(scorer, load, tokens, windows):
    return np.abs(scorer.score(tokens, windows) - models.own_nll(load(), tokens, windows, 0)).mean()


@pytest.mark.parametrize("precision", MEAN_ERROR)
@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("qwen3", {"head_dim": 128}),
        ("mistral", {"head_dim": 64, "sliding_window": 150}),
        ("gemma3_text", {"head_dim": 256, "sliding_window": 150}),
        ("minicpm3", LATENT_ATTENTION),  # its values are narrower than its keys
    ],
)
def test_windows_longer_than_a_kernels_block(family, changes, precision):
    load, (tokens, windows) = loader(family, **changes), documents([300, 300, 1, 1500, 129, 64, 600])
    tokens[300:550] = tokens[:250]  # shared rows
    scorer = Scorer(load, PROTOCOL, GPU, precision)
    assert mean_error(scorer, load, tokens, windows) < MEAN_ERROR[precision]
    assert scorer.backend.packs, scorer.passed_over


@pytest.mark.parametrize("precision", MEAN_ERROR)
def test_more_windows_than_one_kernel_launch_takes(precision):
    load, (tokens, windows) = loader(), documents([2] * 70_000)
    nll = Scorer(load, PROTOCOL, GPU, precision).score(tokens, windows)
    ends = windows[np.r_[:50, -50:0]]
    assert np.abs(nll - models.own_nll(load(), tokens, ends, 0))[ends.targets()].mean() < MEAN_ERROR[precision]


@pytest.mark.parametrize("family", ["gpt2", "llama", "mixtral"])
def test_no_batch_is_compiled_anew(family):
    load, generator = loader(family), np.random.default_rng(0)
    scorer = Scorer(load, PROTOCOL, GPU, "bfloat16")
    shapes = [[rows] for rows in (1, 2, 3, 8, 32, 64, 700)] + [generator.integers(1, 900, 2**n) for n in range(9)]
    with torch.compiler.set_stance("fail_on_recompile"):
        for counts in shapes:
            assert np.isfinite(scorer.score(*documents(counts))).all()
    assert scorer.backend.name == "packed+compiled"


def test_a_full_gpu_gets_smaller_batches():
    load, (tokens, windows) = loader(intermediate_size=8192), documents([500] * 60)
    scorer = Scorer(load, PROTOCOL, GPU, "float32")
    roomy, budget = scorer.score(tokens, windows), scorer.budget
    hardware.release_gpu_memory()
    total = torch.cuda.get_device_properties(GPU).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 500e6) / total)
    try:
        np.testing.assert_allclose(scorer.score(tokens, windows), roomy, atol=1e-3)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert scorer.budget < budget


def test_a_compiled_model_leaves_the_gpu_with_its_scorer():
    def allocated_after_a_job():
        Scorer(loader(intermediate_size=65536), PROTOCOL, GPU, "bfloat16").score(*documents([40, 7]))
        gc.collect()
        return torch.cuda.memory_allocated()

    # The first job leaves cuBLAS its workspace. The weights take 25 MB.
    assert allocated_after_a_job() > allocated_after_a_job() - 1e6
