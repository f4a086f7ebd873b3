"""Every back end against the model's own forward pass. This file needs only torch, transformers and numpy."""

import platform
from functools import cache, partial

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from corpusppl.schemas.errors import RunError, UsageError
from corpusppl.schemas.protocol import ScoringProtocol
from corpusppl.transforms.inference import attention, backends, hardware, hybrids
from corpusppl.transforms.inference.attention_by_head import ByHead, ByHeadInBfloat16
from corpusppl.transforms.inference.attention_on_gpu import repeat_heads
from corpusppl.transforms.inference.scorer import Scorer
from corpusppl.transforms.inference.windows import cut_windows
from tests.support import corpora, models

PROTOCOL = ScoringProtocol("default", models.CONTEXT, 10, 0)
COUNTS = np.array([1, 75, 5, 0, 32, 5, 33, 14, 2, 5])
# Flash attention can take sinks. And a compiled last layer skips no rows, so a model may run it twice.
PACKED_ONLY_WHEN_COMPILED = "gpt_oss", "hrm_text"
DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]

TOKENS = np.random.default_rng(1).integers(2, models.VOCABULARY, COUNTS.sum())
TOKENS[76:80] = TOKENS[81:85] = TOKENS[11:15]  # windows that begin alike
WINDOWS = cut_windows(COUNTS, PROTOCOL)


@cache
def expected(family):
    return models.own_nll(models.build(family), TOKENS, WINDOWS, PROTOCOL.prefix)


def scorer_of(family, *arguments, **options):
    return Scorer(partial(models.build, family), PROTOCOL, *arguments, **options)


def errors(scorer, family):
    return np.abs(scorer.score(TOKENS, WINDOWS) - expected(family))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", models.FAMILIES)
def test_float32_matches_the_own_forward_pass(family, device, monkeypatch):
    monkeypatch.setattr(attention, "QUERY_BLOCK", {"cpu": 7, "cuda": 7})
    scorer = scorer_of(family, device)
    assert scorer.backend.name == models.FAMILIES[family][0], scorer.passed_over
    assert errors(scorer, family).max() < 1e-3


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", models.FAMILIES)
def test_bfloat16_stays_close_on_the_same_backend(family, device):
    scorer = scorer_of(family, device, "bfloat16")
    backend = "packed" if device != "cpu" and family in PACKED_ONLY_WHEN_COMPILED else models.FAMILIES[family][0]
    compiled = "+compiled" if device != "cpu" and backend != "bucketed" else ""
    assert scorer.backend.name == backend + compiled, scorer.passed_over
    assert 1e-5 < errors(scorer, family).mean() < 0.06


@pytest.mark.parametrize(
    ("family", "dropped"),
    [
        ("gemma2", {"final_logit_softcapping": None}),
        ("gemma2", {"attn_logit_softcapping": None}),
        ("cohere", {"logit_scale": 1.0}),
        ("granite", {"logits_scaling": 1.0}),
        ("mistral", {"sliding_window": None}),
    ],
)
def test_these_models_would_show_a_dropped_detail(family, dropped):
    without = models.own_nll(models.build(family, **dropped), TOKENS, WINDOWS, PROTOCOL.prefix)
    assert np.abs(without - expected(family)).max() > 0.05


@pytest.mark.parametrize("backend", [backends.PaddedBackend, backends.BucketedBackend, backends.PlainBackend])
@pytest.mark.parametrize(("precision", "limit"), [("float32", 1e-3), ("bfloat16", 0.3)])
def test_the_slower_backends_agree(backend, precision, limit):
    assert errors(scorer_of("llama", "cpu", precision, backends=[backend]), "llama").max() < limit


def test_elementwise_steps_in_pieces_agree(monkeypatch):
    monkeypatch.setattr(hardware, "CACHED_ELEMENTS", 300)
    assert errors(scorer_of("gpt2", backends=[backends.PackedBackend]), "gpt2").max() < 1e-3


@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize("family", ["gpt2", "phi"])
def test_both_cpu_matmuls_agree(family, onednn, monkeypatch):
    monkeypatch.setattr(hardware, "prefers_onednn", lambda: onednn)
    assert errors(scorer_of(family, backends=[backends.PackedBackend]), family).max() < 1e-3


@pytest.mark.parametrize("by_head", [False, True])
@pytest.mark.parametrize("family", [family for family, (backend, *_) in models.FAMILIES.items() if backend == "packed"])
def test_both_kinds_of_cpu_attention_agree(family, by_head, monkeypatch):
    calls, attend = [], ByHead.attend
    monkeypatch.setattr(ByHead, "attend", lambda *arguments: calls.append(attend(*arguments)))
    monkeypatch.setattr(attention, "default_matmul_is_slow", lambda: by_head)
    monkeypatch.setattr(attention, "QUERY_BLOCK", {"cpu": 7, "cuda": 7})
    monkeypatch.setattr(attention, "WORTH_A_CALL", 20)
    assert errors(scorer_of(family, backends=[backends.PackedBackend]), family).max() < 1e-3
    assert bool(calls) == (by_head and family != "gemma2")  # which soft-caps its attention


@pytest.mark.skipif(not torch.ops.mkldnn._is_mkldnn_bf16_supported(), reason="oneDNN has no bfloat16 on this CPU")
@pytest.mark.parametrize("reach", [0, 9])
@pytest.mark.parametrize(("scale", "redoes_heads"), [(0.25, False), (8, True)])
def test_attention_in_bfloat16_is_close_to_float32_whatever_the_scores(scale, redoes_heads, reach, monkeypatch):
    torch.manual_seed(0)
    query, key, value = (torch.randn(2, heads, 40, 16) for heads in (4, 2, 2))
    key += 30  # which would cost bfloat16 five bits
    mask, keys = attention._causal_mask(15, 40, reach, query.device, query.dtype), slice(0, 40)
    exact = attention._attend_block(query[:, :, 25:], key, value, mask, scale, 0)
    redone, attend = [], ByHead._attend_one
    monkeypatch.setattr(ByHead, "_attend_one", lambda *arguments: redone.append(1) or attend(*arguments))
    output = torch.empty_like(exact)
    ByHeadInBfloat16(query, key, value, scale).attend(slice(25, 40), keys, mask, output)
    assert (output - exact).abs().max() < 0.03
    assert bool(redone) == redoes_heads


@pytest.mark.skipif(not hardware.cpu_has_bfloat16(), reason="this CPU has no bfloat16")
@pytest.mark.parametrize("family", ["gpt2", "mistral", "gemma3_text"])
def test_bfloat16_stays_close_with_attention_by_head(family, monkeypatch):
    calls, attend = [], ByHeadInBfloat16.attend
    monkeypatch.setattr(ByHeadInBfloat16, "attend", lambda *arguments: calls.append(attend(*arguments)))
    monkeypatch.setattr(attention, "default_matmul_is_slow", lambda: True)
    monkeypatch.setattr(attention, "QUERY_BLOCK", {"cpu": 7, "cuda": 7})
    monkeypatch.setattr(attention, "WORTH_A_CALL", 20)
    assert errors(scorer_of(family, "cpu", "bfloat16", backends=[backends.PackedBackend]), family).mean() < 0.06
    assert calls


@pytest.mark.parametrize("family", ["qwen3_5_text", "mamba2"])
def test_recurrent_layers_agree_over_several_chunks(family, monkeypatch):
    monkeypatch.setattr(hybrids, "DELTA_CHUNK", 6)
    monkeypatch.setattr(hybrids, "MAMBA_CHUNK", 6)
    assert errors(scorer_of(family), family).max() < 1e-3


@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize("family", ["mixtral", "gpt_oss"])
def test_experts_agree_on_both_matmuls(family, onednn, monkeypatch):
    calls = []
    monkeypatch.setattr(hybrids, "default_matmul_is_slow", lambda: onednn)
    monkeypatch.setattr(hybrids, "onednn_linear", lambda *given: calls.append(1) or hardware.onednn_linear(*given))
    scorer = scorer_of(family, backends=[backends.PaddedBackend])
    assert errors(scorer, family).max() < 1e-3
    assert bool(calls) == onednn


@pytest.mark.parametrize(("family", "streams"), [("lfm2", 2), ("qwen3_5_text", 2), ("mamba2", 1), ("phi3", 1)])
def test_a_model_that_changes_as_it_runs_gets_one_stream(family, streams):
    assert scorer_of(family, cores=2).streams == streams


@pytest.mark.parametrize(("budget", "cores"), [(1, 1), (40, 2), (100, 3), (5000, 8)])
def test_batch_size_and_threads_change_nothing(budget, cores):
    threads = torch.get_num_threads()
    scorer = scorer_of("gpt2", cores=cores)
    scorer.budget = budget
    assert errors(scorer, "gpt2").max() < 1e-3
    assert torch.get_num_threads() == threads


def test_context_rows_skip_the_end_of_the_last_layer_and_the_head():
    scorer = scorer_of("llama")
    last_layer, heights = scorer.backend.model.model.layers[-1].mlp.down_proj, []
    matmul, tile = last_layer.matmul, scorer.backend.head.tiles[0]
    last_layer.matmul = lambda x: heights.append(x.shape[-2]) or matmul(x)
    scorer.backend.head.tiles[0] = lambda x: heights.append(x.shape[-2]) or tile(x)
    scorer.score(TOKENS, WINDOWS[2:3])
    assert (WINDOWS.input_lengths[2], heights) == (32, [10, 10])


def test_the_probe_catches_attention_across_documents(monkeypatch):
    def across(query, key, value, scale, *_):
        heads = (tensor.transpose(0, 1)[None] for tensor in (query, key, value))
        return attend(*heads, is_causal=True, scale=scale, enable_gqa=True)[0].transpose(0, 1)

    attend = torch.nn.functional.scaled_dot_product_attention
    monkeypatch.setattr(attention, "_attend_by_length", across)
    scorer = scorer_of("llama")
    assert "differs from the model's own forward pass" in scorer.passed_over["packed"]
    assert errors(scorer, "llama").max() < 1e-3


def test_the_probe_reaches_a_second_block_of_queries(monkeypatch):
    mask = attention._causal_mask
    monkeypatch.setattr(
        attention, "_causal_mask", lambda queries, keys, *rest: mask(queries, keys, *rest) * (queries == keys)
    )
    assert "differs from the model's own forward pass" in scorer_of("llama").passed_over["packed"]


def test_the_probe_reaches_the_edge_of_a_wide_sliding_window(monkeypatch):
    load = partial(models.build, "mistral", sliding_window=4096)
    scorer = Scorer(load, PROTOCOL)
    assert (scorer.backend.name, scorer.backend.model.config.sliding_window) == ("packed", 4096)
    mask = attention._causal_mask
    monkeypatch.setattr(attention, "_causal_mask", lambda queries, keys, _reach, *rest: mask(queries, keys, 0, *rest))
    assert "differs from the model's own forward pass" in Scorer(load, PROTOCOL).passed_over["packed"]


def test_the_probe_notices_attention_that_depends_on_a_rows_place():
    """Llama 4's temperature first rises at row `floor_scale`, which no window here reaches but a packed batch does."""
    load = partial(models.build, "llama4_text", no_rope_layers=[0, 0], floor_scale=40, attn_scale=1.0)
    scorer = Scorer(load, PROTOCOL)
    assert "a row's place" in scorer.passed_over["packed"]
    np.testing.assert_allclose(scorer.score(TOKENS, WINDOWS), models.own_nll(load(), TOKENS, WINDOWS, 0), atol=1e-3)


def test_a_model_that_keeps_its_own_attention_is_not_packed():
    def load():
        model = models.build("llama")
        model.set_attn_implementation = lambda _: None
        return model

    assert "keeps its own attention" in Scorer(load, PROTOCOL).passed_over["packed"]


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch was built without oneDNN")
def test_torch_still_has_the_private_operators():
    x, weight, bias = torch.randn(2, 5, 8), torch.randn(3, 8), torch.randn(3)
    for operand in (weight, hardware.onednn_pack(weight)):
        torch.testing.assert_close(hardware.onednn_linear(x, operand, bias), x @ weight.T + bias)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these capabilities are x86's")
def test_torch_still_names_the_capabilities_that_choose_the_matmul():
    assert {"avx512_bf16", "cpu_name"} <= torch.cpu.get_capabilities().keys()
    assert (torch.backends.cpu.get_cpu_capability() == "AVX512") == torch.cpu.get_capabilities()["avx512_vl"]


def test_an_unknown_step_after_the_head_takes_the_plain_backend():
    def load():
        model = models.build("llama")
        model.register_forward_hook(lambda _module, _inputs, output: output.logits.clamp_(max=2.0) is None or None)
        return model

    scorer = Scorer(load, PROTOCOL)
    assert scorer.backend.name == "plain"
    np.testing.assert_allclose(scorer.score(TOKENS, WINDOWS), models.own_nll(load(), TOKENS, WINDOWS, 0), atol=1e-3)


def test_a_model_that_sees_ahead_is_refused():
    with pytest.raises(UsageError, match="causal"):
        Scorer(partial(models.build, "roberta", is_decoder=False), PROTOCOL)


def with_nan_embeddings(tokens):
    model = models.build("llama")
    model.get_input_embeddings().weight.data[tokens] = torch.nan
    return model


def test_a_model_that_gives_only_nan_is_refused():
    with pytest.raises(UsageError, match="NaN for every token"):
        Scorer(partial(with_nan_embeddings, slice(None)), PROTOCOL)


@pytest.mark.parametrize("spoilt", range(4))
def test_one_documents_nan_reaches_no_other(spoilt):
    tokens, windows = np.tile([5, 6, 7, 8, 9], (4, 1)), cut_windows(np.full(4, 5), PROTOCOL)
    tokens[spoilt, 3] = 2
    scorer = Scorer(partial(with_nan_embeddings, 2), PROTOCOL, cores=1)
    is_nan = np.isnan(scorer.score(tokens.ravel(), windows)).reshape(4, 5).any(1)
    assert (scorer.backend.name, np.flatnonzero(is_nan).tolist()) == ("packed", [spoilt])


def test_a_16_bit_checkpoint_is_probed_in_float32():
    scorer = Scorer(lambda: models.build("gemma2").bfloat16(), PROTOCOL, "cpu", "bfloat16")
    assert scorer.backend.name == "packed", scorer.passed_over
    assert errors(scorer, "gemma2").mean() < 0.06


def test_running_out_of_memory_halves_the_budget(monkeypatch):
    scorer = scorer_of("gpt2", cores=1)
    nll, room = scorer.backend.nll, 70

    def limited(batch):
        if batch.lengths.sum() > room:
            raise torch.OutOfMemoryError
        return nll(batch)

    monkeypatch.setattr(scorer.backend, "nll", limited)
    assert errors(scorer, "gpt2").max() < 1e-3
    assert scorer.budget < 70
    room = 20
    with pytest.raises(RunError, match="--window"):
        scorer.score(TOKENS, WINDOWS)


@pytest.mark.parametrize("family", ["llama", "mistral", "gpt_oss"])
def test_the_gpu_backend_on_a_cpu_with_a_stand_in_for_flash_attention(family, monkeypatch):
    """Dynamo traces the layers, and the kernel's arguments are read as torch documents them."""

    def varlen_attn(query, key, value, cu_seq_q, cu_seq_k, max_q, max_k, *, scale, window_size, **_):
        assert (query.dtype, cu_seq_q.dtype) == (torch.bfloat16, torch.int32)
        assert max_q == max_k == cu_seq_k.diff().max()
        places = torch.arange(len(query))
        document, distance = torch.bucketize(places, cu_seq_q, right=True), places[:, None] - places
        left, right = (len(query) if side < 0 else side for side in window_size)
        visible = (document[:, None] == document) & (distance <= left) & (-distance <= right)
        q, k, v = (repeat_heads(tensor, query.shape[1]).float().transpose(0, 1) for tensor in (query, key, value))
        scores = (q @ k.mT * scale).masked_fill(~visible, -torch.inf)
        return (scores.softmax(-1) @ v).transpose(0, 1).bfloat16(), scores.logsumexp(-1)

    graphs = []
    torch.compiler.reset()
    monkeypatch.setattr(
        torch, "compile", partial(torch.compile, backend=lambda graph, _: graphs.append(graph) or graph)
    )
    monkeypatch.setattr(torch.nn.attention.varlen, "varlen_attn", varlen_attn)
    monkeypatch.setattr(attention, "has_flash_kernel", lambda *_: True)
    monkeypatch.setattr(attention, "attention_dtype", lambda *_: torch.bfloat16)
    monkeypatch.setattr(hardware, "prefers_onednn", lambda: False)
    monkeypatch.setattr(hardware, "MAX_STREAMS", 1)
    load = partial(models.build, family, num_hidden_layers=4)
    scorer = Scorer(load, PROTOCOL, "cpu", "bfloat16", backends=[backends.CompiledBackend])
    for scorer.budget in (50, 90, 1000):
        assert np.abs(scorer.score(TOKENS, WINDOWS) - models.own_nll(load(), TOKENS, WINDOWS, 0)).mean() < 0.06
    # A layer and a tile. Older torch compiles the layer once more, since the probe had shrunk its sliding window.
    assert (scorer.backend.name, 2 <= len(graphs) <= {"llama": 2, "mistral": 3, "gpt_oss": 5}[family]) == (
        "packed+compiled",
        True,
    )


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"])
def test_real_models(name):
    load = partial(AutoModelForCausalLM.from_pretrained, name, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(name)
    texts = [row["text"] for row in corpora.demo_records()[::7]]
    encoded = tokenizer([" ".join(texts[:4]), *texts[4:], "The end", "The"])["input_ids"]
    protocol = ScoringProtocol("default", 196, 150, tokenizer.bos_token_id)
    tokens, windows = np.concatenate(encoded), cut_windows(np.array(list(map(len, encoded))), protocol)
    assert len(windows) > len(encoded)
    own = models.own_nll(load(), tokens, windows, protocol.prefix)
    for precision in ("float32", "bfloat16"):
        scorer = Scorer(load, protocol, "cpu", precision)
        error = scorer.score(tokens, windows) - own
        assert scorer.backend.name == "packed"
        assert np.abs(error).max() < 1e-3 if precision == "float32" else np.sqrt(np.mean(error**2)) < 0.05
