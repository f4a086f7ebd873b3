"""The compiled back end on a CPU. Dynamo traces it here, and tests/inductor generates its kernels too."""

import gc
import weakref
from functools import partial

import numpy as np
import pytest
import torch

from corpusppl.transforms.inference import hardware
from corpusppl.transforms.inference.backends import CompiledBackend, CompiledPaddedBackend, PackedBackend
from corpusppl.transforms.inference.compiler import Compiler
from corpusppl.transforms.inference.scorer import Scorer
from tests.inference.test_scorer import PROTOCOL, TOKENS, WINDOWS, errors
from tests.support import models


@pytest.fixture
def compile_with(monkeypatch):
    monkeypatch.setattr(hardware, "prefers_onednn", lambda: False)
    return lambda backend: monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))


def scorer_of(load):
    return Scorer(load, PROTOCOL, "cpu", "bfloat16", cores=1, backends=[CompiledBackend, PackedBackend])


def test_a_back_end_that_fails_its_check_is_freed_before_the_next_loads(compile_with, caplog):
    def with_wrong_tiles(graph, _):
        return lambda *inputs: [output + 1 for output in graph(*inputs)]

    def load():
        assert not any(reference() for reference in loaded)
        model = models.build("llama")
        loaded.extend(map(weakref.ref, model.model.layers))
        return model

    loaded = []
    compile_with(with_wrong_tiles)
    scorer = scorer_of(load)
    assert (scorer.backend.name, len(loaded)) == ("packed", 4)
    assert "on the packed back end and not compiled: it differs" in caplog.text


def test_a_compiled_layer_needs_no_garbage_collection():
    layer = torch.nn.Linear(2, 2)
    Compiler().compile_layer(layer)
    reference = weakref.ref(layer.weight)
    gc.disable()
    try:
        del layer
        assert reference() is None
    finally:
        gc.enable()


def test_a_missing_compiler_is_reported_and_recorded(compile_with, caplog):
    def fail(*_):
        raise RuntimeError("Failed to find C compiler")

    compile_with(fail)
    scorer = scorer_of(partial(models.build, "llama"))
    assert scorer.backend.name == "packed"
    assert errors(scorer, "llama").mean() < 0.06
    assert caplog.text.count("without torch.compile") == 1
    assert "Failed to find C compiler" in caplog.text


def test_each_device_has_its_own_recompile_limit_and_reports_reaching_it(compile_with, caplog):
    compile_with("eager")
    first, second, x = Compiler(), Compiler(), torch.ones(2, 3)
    with torch._dynamo.config.patch(recompile_limit=1):
        first.run(torch.relu, x)
        second.run(torch.relu, x.double())
        assert not (first.has_failed or second.has_failed)
        assert torch.equal(first.run(torch.relu, x.half()), x.half())
    assert (first.has_failed, second.has_failed) == (True, False)
    assert "without torch.compile" in caplog.text


@pytest.mark.parametrize("family", ["gpt2", "gemma3_text"])
def test_embeddings_that_were_stored_in_bfloat16_stay_so(family):
    def load():
        return models.build(family).bfloat16()

    scorer = Scorer(load, PROTOCOL, "cpu", "bfloat16")
    assert (scorer.backend.name, scorer.backend.model.get_input_embeddings().weight.dtype) == ("packed", torch.bfloat16)
    assert np.abs(scorer.score(TOKENS, WINDOWS) - models.own_nll(load().float(), TOKENS, WINDOWS, 0)).mean() < 0.04


@pytest.mark.parametrize("family", ["lfm2", "qwen3_5_text"])
def test_a_hybrid_model_has_its_norms_and_mlps_compiled_once(family, compile_with, monkeypatch):
    graphs = []
    compile_with(lambda graph, _: graphs.append(graph) or graph)
    monkeypatch.setattr(hardware, "MAX_STREAMS", 1)  # as on a GPU
    scorer = Scorer(partial(models.build, family), PROTOCOL, "cpu", "bfloat16", backends=[CompiledPaddedBackend])
    for scorer.budget in (1, 90, 1000):
        assert errors(scorer, family).mean() < 0.06
    assert (scorer.backend.name, len(graphs)) == ("padded+compiled", 3)  # with a tile of the head


def test_only_the_number_of_rows_is_variable_in_a_compiled_graph(compile_with):
    """A kernel that does not know its widths loads one value at a time."""
    variable_sizes = []

    def note_sizes(graph, _):
        inputs = [node.meta["example_value"] for node in graph.graph.find_nodes(op="placeholder")]
        sizes = (str(size) for tensor in inputs if isinstance(tensor, torch.Tensor) for size in tensor.shape)
        variable_sizes.append({size for size in sizes if not size.isdigit()})
        return graph

    compile_with(note_sizes)
    scorer_of(partial(models.build, "llama"))
    assert list(map(len, variable_sizes)) == [1, 1]  # a layer, and a tile of the head


def test_kernels_are_tuned_to_a_full_batch_and_not_to_the_probe(compile_with):
    rows = []

    def note_rows(graph, inputs):
        rows.append(next(size.node.hint for size in inputs if isinstance(size, torch.SymInt)))
        return graph

    compile_with(note_rows)
    scorer = scorer_of(partial(models.build, "llama"))
    assert len(rows) == 2  # a layer, and a tile of the head
    assert min(rows) > 0.9 * scorer.budget
