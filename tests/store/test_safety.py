"""Finished scores are not destroyed, and damage to them is repaired."""

import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from corpusppl import pipeline
from corpusppl.schemas.errors import RunError, UsageError
from corpusppl.transforms.store.launch import Launch
from corpusppl.transforms.store.storage import Folder
from tests.support import corpora, models, stores
from tests.support.runs import ONE_THREAD, Run, assert_equal_runs, with_damaged_scores

IN_PARTS = {"group_by": "lang", "part_bytes": 1500}
FORMAT_1 = corpora.ROOT / "tests/fixtures/format-1"


@pytest.fixture(scope="module")
def finished(score, corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    score(corpus, output=folder, **IN_PARTS)
    return folder


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def flip_a_bit(path, share=0.5):
    content = bytearray(path.read_bytes())
    content[int(len(content) * share)] ^= 0x40
    path.write_bytes(content)


DAMAGE = {
    "flipped": flip_a_bit,
    "truncated": lambda path: path.write_bytes(b"PAR1"),
    "missing": lambda path: path.unlink(),
}


@pytest.mark.parametrize("lost", [[], ["_manifest.json"], ["_manifest.json", "summary.json"]])
def test_a_launch_that_would_drop_most_scores_is_refused(lost, score, run, tmp_path):
    for name in lost:
        (run / name).unlink()
    before, few = sorted(run.glob("*/*")), corpora.write_jsonl(tmp_path / "few.jsonl", corpora.records(29))
    with pytest.raises(UsageError, match=r"60 documents, .* leave it with 29\. .*--overwrite"):
        score(few, output=run, **IN_PARTS)
    assert (sorted(run.glob("*/*")), (run / "summary.json").exists()) == (before, "summary.json" not in lost)
    summary = score(few, output=run, overwrite=True, reuse=run, **IN_PARTS)
    assert (len(Run(run).documents), summary.work.tokens_computed) == (29, 0)


def test_a_smaller_sample_is_refused_and_a_larger_one_is_not(score, corpus, run, tmp_path):
    with pytest.raises(UsageError, match=r"100% of its input, and a smaller --sample"):
        score(corpus, output=run, sample=0.9, **IN_PARTS)
    small = score(corpus, output=tmp_path / "sampled", sample=0.2)
    assert score(corpus, output=tmp_path / "sampled", sample=0.4).work.tokens_reused == small.total.tokens


@pytest.mark.parametrize("fault", ["truncated", "fails on the worker", "gives NaN"])
def test_overwrite_keeps_the_run_until_the_new_model_scores(
    fault, score, corpus, run, plain_run, tmp_path, monkeypatch
):
    model, tokenizer = models.build("gpt2", seed=1), models.byte_level_tokenizer()
    if fault == "gives NaN":
        model.transformer.wpe.weight.data[12:] = torch.nan  # beyond the positions that the probe tries
    weights = models.save(tmp_path / "model", model, tokenizer) / "model.safetensors"
    if fault == "truncated":
        weights.write_bytes(weights.read_bytes()[:-1000])
    with monkeypatch.context() as patch, pytest.raises(Exception, match=r"weights|NaN|not callable"):
        if fault == "fails on the worker":
            patch.setattr("corpusppl.transforms.model.cache.load_model", None)
        score(corpus, model=weights.parent, output=run, overwrite=True, **IN_PARTS)
    assert_equal_runs(Run(run), plain_run)
    assert score(corpus, output=run, **IN_PARTS).work.tokens_computed == 0


@pytest.mark.parametrize("options", [{}, {"overwrite": True, "window": 16}])
def test_a_launch_that_fails_at_once_does_not_hide_an_unfinished_runs_scores(
    options, score, corpus, tmp_path, monkeypatch
):
    def stop(patch, name, after):
        calls, step = itertools.count(), getattr(Launch, name)

        def stoppable(*arguments):
            if next(calls) >= after:
                raise RunError("stopped")
            return step(*arguments)

        patch.setattr(Launch, name, stoppable)

    for name, after, more in (("write_part", 5, {}), ("open_run", 0, options)):
        with monkeypatch.context() as patch, pytest.raises(RunError, match="stopped"):
            stop(patch, name, after)
            score(corpus, output=tmp_path, **IN_PARTS, **more)
    with pytest.raises(UsageError, match="smaller --sample"):
        score(corpus, output=tmp_path, sample=0.05, **IN_PARTS)
    stored = sum(pq.read_table(tmp_path / "documents")["tokens"].to_pylist())
    assert score(corpus, output=tmp_path, **IN_PARTS).work.tokens_reused == stored > 0


def test_a_refused_launch_stops_a_running_one_but_costs_it_no_scores(score, corpus, plain_run, tmp_path, monkeypatch):
    run, few = tmp_path / "run", corpora.write_jsonl(tmp_path / "few.jsonl", corpora.records(2))
    calls, write_part = itertools.count(), Launch.write_part

    def launch_with_too_few():
        with pytest.raises(UsageError, match=r"leave it with 2\. Its scores are as they were"):
            score(few, output=run, **IN_PARTS)

    def interrupted(*arguments):
        if next(calls) == 5:
            with ThreadPoolExecutor() as pool:
                pool.submit(launch_with_too_few).result()
        write_part(*arguments)

    monkeypatch.setattr(Launch, "write_part", interrupted)
    with pytest.raises(RunError, match="a newer launch has taken over"):
        score(corpus, output=run, beam_args=ONE_THREAD, **IN_PARTS)
    stored = sum(pq.read_table(run / "documents")["tokens"].to_pylist())
    assert score(corpus, output=run, **IN_PARTS).work.tokens_reused == stored > 0
    assert_equal_runs(Run(run), plain_run)


def test_shrinking_on_purpose_keeps_the_scores_or_is_refused(score, corpus, tmp_path):
    score(corpus, output=tmp_path, precision="bfloat16")
    shrink = {"output": tmp_path, "reuse": tmp_path, "overwrite": True, "sample": 0.3}
    with pytest.raises(UsageError, match=r"stride.*leave out --reuse"):
        score(corpus, stride=5, **shrink)
    summary = score(corpus, **shrink)
    assert (summary.precision, summary.work.tokens_computed) == ("bfloat16", 0)


@pytest.mark.parametrize(
    ("table", "word"), [("documents", b"text_hash"), ("tokens", b"token_id"), ("tokens", b"paths")]
)
def test_a_damaged_footer_blocks_nothing(table, word, score, corpus, run, plain_run):
    path = min(run.glob(f"{table}/*"))
    path.write_bytes(path.read_bytes().replace(word, b"x" + word[1:]))
    score(corpus, output=run, **IN_PARTS)
    assert_equal_runs(Run(run), plain_run)


def test_overwrite_in_a_series_scores_anew(score, corpus, tmp_path):
    score(corpus, output=f"{tmp_path}/{{date}}", date="2027-01-01")
    assert score(corpus, output=f"{tmp_path}/{{date}}", date="2027-01-02", overwrite=True).work.tokens_reused == 0


@pytest.mark.parametrize("state", ["missing", "truncated", "flipped", "stale"])
def test_a_bad_manifest_costs_no_scores(state, score, corpus, run, plain_run, tmp_path):
    if state == "stale":
        score(corpora.write_jsonl(tmp_path / "corpus.jsonl", corpora.records(40)), output=tmp_path / "old", **IN_PARTS)
        shutil.copy(tmp_path / "old/_manifest.json", run)
    else:
        DAMAGE[state](run / "_manifest.json")
    with pytest.raises(RunError, match=r"_manifest\.json is damaged"):
        pipeline.compare(run, plain_run.location)
    assert score(corpus, output=run, **IN_PARTS).work.tokens_computed == 0
    assert_equal_runs(Run(run), plain_run)


def test_a_plan_that_is_lost_under_way_removes_nothing(score, corpus, run, monkeypatch):
    before, open_run = set(run.glob("*/*")), Launch.open_run
    monkeypatch.setattr(Launch, "open_run", lambda launch: (run / "_plan.json").unlink(True) or open_run(launch))
    with pytest.raises(RunError, match=r"_plan\.json"):
        score(corpus, output=run, no_text=True)
    assert before <= set(run.glob("*/*"))


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    ("folder", "in_place"), [("tokens", False), ("tokens", True), ("documents", False), ("_profiles", True)]
)
def test_a_damaged_part_is_replaced(folder, in_place, damage, score, corpus, run, plain_run, tmp_path, caplog):
    path = min(run.glob(f"{folder}/*"))
    held = sum(pq.read_table(run / f"documents/{path.stem}.parquet")["tokens"].to_pylist())
    DAMAGE[damage](path)
    output = run if in_place else tmp_path / "next"
    summary = score(corpus, output=output, reuse=run, **IN_PARTS)
    assert_equal_runs(Run(output), plain_run)
    assert summary.work.tokens_computed <= held
    assert caplog.text.count(f"Part {path.stem} of {run} is damaged") == 1


def test_a_damaged_part_in_a_store_is_replaced(s3, score, corpus, plain_run):
    score(corpus, output=f"{s3}/one", **IN_PARTS)
    stored = Run(f"{s3}/one")
    path = stored.filesystem.glob(f"{stored.root}/tokens/*")[0]
    stores.upload(f"{s3}/one/tokens", {path.rpartition("/")[2]: with_damaged_scores(stored.filesystem.cat_file(path))})
    assert score(corpus, output=f"{s3}/two", reuse=f"{s3}/one", **IN_PARTS).work.tokens_computed > 0
    assert_equal_runs(Run(f"{s3}/two"), plain_run)


def test_an_altered_score_in_format_1_is_not_reused(score, tmp_path, caplog):
    old = shutil.copytree(FORMAT_1, tmp_path / "old")
    path, stored = min(old.glob("tokens/*")), pipeline.read_summary(old)
    rows = pq.read_table(path)
    nll = rows["nll"].to_numpy().copy()
    nll[3] = -1.45e35
    pq.write_table(rows.set_column(3, "nll", pa.array(nll)), path)
    options = {"model": stored.model.name, "revision": stored.model.revision, "output": tmp_path / "new", "reuse": old}
    summary = score(corpora.ROOT / "examples/corpus.jsonl", **options)
    assert summary.total.nll == pytest.approx(stored.total.nll, rel=1e-6)
    assert summary.work.tokens_computed == rows["doc_key"].to_pylist().count(rows["doc_key"][3].as_py())
    assert "is damaged" in caplog.text


def test_scores_of_another_scorer_are_not_reused(score, corpus, run, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("corpusppl.pipeline.launch.settings.SCORER_VERSION", 1000)
    assert score(corpus, output=tmp_path / "next", reuse=run, **IN_PARTS).work.tokens_reused == 0
    assert "scorer (1 then, 1000 now)" in caplog.text


@pytest.mark.parametrize("fault", ["NaN or infinite score", "token that the model lacks"])
def test_a_document_that_cannot_be_scored_is_a_bad_record(fault, score, tmp_path):
    tokenizer = models.byte_level_tokenizer()
    model = models.build("llama", vocab_size=len(tokenizer))
    if "NaN" in fault:
        model.model.embed_tokens.weight.data[tokenizer.encode("#")] = torch.nan
    else:
        tokenizer.add_tokens("# b")
    rows = corpora.records(100, words=5)
    options = {"model": models.save(tmp_path / "model", model, tokenizer), "output": tmp_path / "run"}
    score(corpora.write_jsonl(tmp_path / "a.jsonl", rows), **options | {"output": tmp_path / "clean"})

    path = corpora.write_jsonl(tmp_path / "a.jsonl", [*rows, {"text": "a # b c"}])
    with pytest.raises(RunError, match=rf"--max-rejected.*{fault}.*a\.jsonl"):
        score(path, max_rejected=0, **options)
    for _ in range(2):  # the second launch carries the part over
        assert score(path, **options).rejected == 1
    run = Run(tmp_path / "run")
    ((record, reason),) = zip(run.rejected["record"].to_pylist(), run.rejected["reason"].to_pylist(), strict=True)
    assert (record, fault in reason) == (100, True)
    run.rejected = run.rejected[:0]
    assert_equal_runs(run, Run(tmp_path / "clean"))
    with pytest.raises(RunError, match=rf"--max-rejected.*{fault}"):
        score(path, max_rejected=0, **options)


def test_a_failing_progress_write_fails_nothing(score, corpus, plain_run, tmp_path, monkeypatch):
    write, failed = Folder.write, []

    def without_progress(folder, name, *arguments, **options):
        if "/progress/" in name or name.endswith("/total"):
            failed.append(name)
            raise RunError("cannot write")
        write(folder, name, *arguments, **options)

    monkeypatch.setattr(Folder, "write", without_progress)
    monkeypatch.setattr("corpusppl.transforms.store.progress.seconds_between_reports", lambda _: 0)
    score(corpus, output=tmp_path, **IN_PARTS)
    assert any("/progress/" in name for name in failed)
    assert_equal_runs(Run(tmp_path), plain_run)


@pytest.mark.parametrize("no_text", [False, True])
def test_text_that_is_not_to_be_stored_is_not_staged(no_text, score, tmp_path, monkeypatch):
    write, written = Folder.write, []
    monkeypatch.setattr(
        Folder, "write", lambda *arguments, **more: written.append(arguments[2]) or write(*arguments, **more)
    )
    score(corpora.write_jsonl(tmp_path / "a.jsonl", [{"text": "Zq7-secret"}]), output=tmp_path / "run", no_text=no_text)
    assert any(b"Zq7-secret" in content for content in written) != no_text
