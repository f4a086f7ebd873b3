"""Jobs in one process share a model, and end without disturbing each other."""

import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import apache_beam as beam
import numpy as np
import pytest
import torch

from corpusppl.schemas.errors import RunError
from corpusppl.schemas.options import ModelOptions
from corpusppl.transforms import ScoreDocuments
from corpusppl.transforms.inference.scorer import Scorer
from corpusppl.transforms.inference.windows import cut_windows
from corpusppl.transforms.model import cache
from corpusppl.transforms.model.cache import ScorerConfig, cached_scorer, release_model
from corpusppl.transforms.model.resolve import resolve_model
from tests.support import models
from tests.support.runs import Run, assert_equal_runs

TOKENS = np.arange(2, 602)


@pytest.fixture
def config(tiny_model, monkeypatch):
    monkeypatch.setattr(cache, "_models", {})
    return ScorerConfig(*resolve_model(ModelOptions(model=str(tiny_model))), "cpu", "float32")


def test_the_weights_are_freed_when_the_last_job_ends(config):
    other = config.for_new_job()
    with cached_scorer(config) as first, cached_scorer(pickle.loads(pickle.dumps(other))) as second:
        assert first.backend is second.backend
        model = weakref.ref(first.backend.model)
    del first, second
    release_model(config)
    assert model() is not None
    release_model(other)
    assert model() is None
    with pytest.raises(RunError, match="ended"), cached_scorer(other):
        pass


def test_a_job_that_ends_drops_only_its_own_batches(config, monkeypatch):
    windows, batches = cut_windows(np.full(30, 20), config.protocol), []
    with cached_scorer(config) as ending, cached_scorer(config.for_new_job()) as staying:
        expected, nll = staying.score(TOKENS, windows), ending.backend.nll
        ending._scorer.budget = 20
        monkeypatch.setattr(ending.backend, "nll", lambda batch: batches.append(release_model(config)) or nll(batch))
        with pytest.raises(RunError, match="ended"):
            ending.score(TOKENS, windows)
        assert len(batches) <= ending._scorer.streams
        np.testing.assert_allclose(staying.score(TOKENS, windows), expected, atol=1e-4)


def test_a_call_that_finishes_first_leaves_the_other_running(score, corpus, plain_run, tmp_path, monkeypatch):
    is_scoring, other_is_done, original = threading.Event(), threading.Event(), Scorer.score

    def wait_the_first_time(*arguments, **options):
        if not is_scoring.is_set():
            is_scoring.set()
            assert other_is_done.wait(60)
        return original(*arguments, **options)

    monkeypatch.setattr(Scorer, "score", wait_the_first_time)
    with ThreadPoolExecutor(1) as thread:
        slow = thread.submit(score, corpus, output=tmp_path / "slow", group_by="lang")
        assert is_scoring.wait(60)
        score(corpus, output=tmp_path / "quick", group_by="lang")
        other_is_done.set()
        slow.result()
    for name in ("slow", "quick"):
        assert_equal_runs(Run(tmp_path / name), plain_run)


@pytest.mark.usefixtures("config")
def test_a_users_pipeline_frees_its_model_and_leaves_the_process_alone(tiny_model, monkeypatch):
    monkeypatch.setattr(cache, "tune_process", None)
    with beam.Pipeline("FnApiRunner") as pipeline:
        _ = pipeline | beam.Create(["the river"]) | ScoreDocuments(str(tiny_model), device="cpu")
    assert not cache._models


def test_two_devices_share_the_work_and_none_scores_while_the_other_loads(config, monkeypatch):
    """The second load is held up with bfloat16 as the default dtype, as transformers sets it."""
    windows, load_model, dtypes = cut_windows(np.full(30, 20), config.protocol), cache.load_model, set()
    is_loading, has_scored = threading.Event(), threading.Event()

    def load_slowly(*arguments):
        torch.set_default_dtype(torch.bfloat16)
        is_loading.set()
        has_scored.wait(0.3)
        torch.set_default_dtype(torch.float32)
        return load_model(*arguments)

    def score_on_the_second():
        with cached_scorer(config) as second:
            return second.backend, second.score(TOKENS, windows)

    monkeypatch.setattr(cache, "device_names", lambda *_: ["cpu:0", "cpu:1"])
    with cached_scorer(config) as first, ThreadPoolExecutor(1) as thread:
        nll = first.backend.nll
        monkeypatch.setattr(first.backend, "nll", lambda batch: dtypes.add(torch.get_default_dtype()) or nll(batch))
        monkeypatch.setattr(cache, "load_model", load_slowly)
        other = thread.submit(score_on_the_second)
        assert is_loading.wait(60)
        scores = first.score(TOKENS, windows)
        has_scored.set()
        backend, other_scores = other.result()
    assert dtypes == {torch.float32}
    assert (first.backend.device.index, backend.device.index) == (0, 1)
    expected = models.own_nll(models.build("gpt2"), TOKENS, windows, config.protocol.prefix)
    np.testing.assert_allclose([scores, other_scores], [expected] * 2, atol=1e-3)
