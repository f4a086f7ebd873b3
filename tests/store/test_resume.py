"""Whatever stops a run, the same command finishes it and pays for nothing twice."""

import errno
import itertools
import os
import random
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow.parquet as pq
import pytest

from corpusppl.pipeline.launch import earlier, launcher
from corpusppl.schemas.errors import CorpuspplError, RunError, UsageError
from corpusppl.transforms.carry import carried_batches, carry_parts
from corpusppl.transforms.job import Outcome, Plan
from corpusppl.transforms.model import cache
from corpusppl.transforms.plan import commit_plan
from corpusppl.transforms.score import score_task
from corpusppl.transforms.stage import stage_shard
from corpusppl.transforms.store.launch import Launch
from corpusppl.transforms.store.storage import Folder
from corpusppl.transforms.store.work import decode_shard, load_shards
from corpusppl.transforms.summarize import summarize
from tests.support import corpora, models
from tests.support.life_cycle import CHANGES, at_request
from tests.support.runs import ONE_THREAD, Run, assert_equal_runs, start_command

IN_PARTS = {"group_by": "lang", "part_bytes": 1500}


def published_tokens(run):
    """A resumed launch writes the finished rows of a file again, beside the earlier ones."""
    rows = (row for path in run.glob("documents/*") for row in pq.read_table(path).to_pylist())
    return sum({row["doc_key"]: row["tokens"] for row in rows}.values())


@pytest.fixture
def no_model(monkeypatch):
    return lambda: monkeypatch.setattr(cache, "load_model", None)


def test_kills_and_an_interrupt(score, tiny_model, tmp_path):
    path, run = corpora.write_jsonl(tmp_path / "a.jsonl", corpora.records(2000)), tmp_path / "run"
    chance, done = random.Random(0), 0
    for pattern, stop in (("_work/*/*.task", "SIGKILL"), ("documents/*", "SIGKILL"), ("documents/*", "SIGINT")):
        goal = len(list(run.glob(pattern))) + chance.randint(3, 20)
        with start_command("score", path, "--model", tiny_model, "--output", run, "--part-bytes=1500") as process:
            while len(list(run.glob(pattern))) < goal:
                assert process.poll() is None, process.communicate()
                time.sleep(0.01 * chance.random())
            process.send_signal(getattr(signal, stop))
            _, error = process.communicate(timeout=60)
        assert published_tokens(run) >= done
        done = published_tokens(run)
        assert not (run / "summary.json").exists()
    assert (process.returncode, error) == (130, "corpusppl: interrupted; the same command carries on from here\n")

    summary = score(path, output=run)
    assert (summary.work.tokens_reused, summary.part_bytes) == (done, 1500)
    score(path, output=tmp_path / "undisturbed")
    assert_equal_runs(Run(run), Run(tmp_path / "undisturbed"))
    assert not (run / "_work").exists()


def test_a_stop_before_any_change_to_the_folder(score, corpus, tmp_path, monkeypatch):
    """An update of a whole run is stopped at its first write or removal, then at its second, and so on."""
    rows = corpora.records(12)
    path = tmp_path / "a.jsonl"
    options = {"part_bytes": 1500, "max_rejected": 1, "beam_args": ONE_THREAD}
    score(corpora.write_jsonl(path, [*rows[:3], {}, *rows[4:]]), output=tmp_path / "expected", **options)
    score(corpora.write_jsonl(path, rows), output=tmp_path / "old", **options)
    corpora.write_jsonl(path, [*rows[:3], {}, *rows[4:]])
    left = [0]

    def until_stopped(change):
        def stoppable(*arguments, **keywords):
            left[0] -= 1
            if left[0] < 0:
                raise RunError("stopped")
            return change(*arguments, **keywords)

        return stoppable

    for name in CHANGES:
        monkeypatch.setattr(Folder, name, until_stopped(getattr(Folder, name)))
    for changes in itertools.count():
        run, left[0] = shutil.copytree(tmp_path / "old", tmp_path / f"run-{changes}"), changes
        with suppress(RunError):
            score(path, output=run, **options)
        if left[0] >= 0:
            break
        if (run / "summary.json").exists():
            assert_equal_runs(Run(run), Run(tmp_path / ("expected" if Run(run).summary["rejected"] else "old")))
        left[0] = 1000
        assert score(path, output=run, **options).work.tokens_computed == 0
        assert_equal_runs(Run(run), Run(tmp_path / "expected"))
    assert changes > 15


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_full_disk(overwrite, score, corpus, plain_run, tmp_path, monkeypatch):
    room = iter(range(12))

    def fsync(descriptor):
        if next(room, None) is None:
            os.ftruncate(descriptor, 10)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(RunError, match=r"cannot write .* No space left"):
            score(corpus, output=tmp_path, overwrite=overwrite, **IN_PARTS)
    assert score(corpus, output=tmp_path, overwrite=overwrite, **IN_PARTS).work.tokens_reused > 0
    assert_equal_runs(Run(tmp_path), plain_run)


def test_a_finished_run_loads_no_model_and_keeps_its_precision(score, corpus, tmp_path, no_model):
    first = score(corpus, output=tmp_path, precision="bfloat16", **IN_PARTS)
    no_model()
    second = score(corpus, output=tmp_path, group_by="lang")
    assert (second.work.tokens_computed, second.work.tokens_reused) == (0, first.total.tokens)
    assert (second.precision, second.part_bytes, second.scoring_paths) == ("bfloat16", 1500, ["packed"])


@pytest.mark.parametrize("protocol", ["default", "hf-strided"])
@pytest.mark.parametrize("in_place", [False, True])
def test_the_second_night_scores_only_what_changed(in_place, protocol, score, tmp_path, monkeypatch):
    monkeypatch.setattr("corpusppl.transforms.reuse.DOCUMENTS_IN_A_BUCKET", 100)
    rows, fresh = [*corpora.records(400), {"text": ""}], corpora.records(6, seed=1)
    options = {"protocol": protocol, "group_by": "lang", "part_bytes": 8000}

    def deliver(night):
        for number in range(3):
            corpora.write_jsonl(tmp_path / night / f"{number}.jsonl", rows[number * 150 : (number + 1) * 150])
        return tmp_path / night

    score(deliver("monday"), output=tmp_path / "one", no_text=True, **options)
    for place, row in zip(range(10, 400, 130), fresh[:3], strict=True):
        rows[place] = rows[place] | {"text": row["text"]}
        del rows[place + 40]
        rows.insert(place + 80, fresh.pop())
    rows.append(rows[0] | {"lang": "fr"})
    output = tmp_path / ("one" if in_place else "two")
    summary = score(deliver("tuesday"), output=output, reuse=None if in_place else tmp_path / "one", **options)
    if not in_place:
        shutil.rmtree(tmp_path / "one")
    score(tmp_path / "tuesday", output=tmp_path / "fresh", **options)
    assert_equal_runs(Run(output), Run(tmp_path / "fresh"))
    changed = corpora.write_jsonl(tmp_path / "changed.jsonl", corpora.records(6, seed=1))
    assert summary.work.tokens_computed == score(changed, output=tmp_path / "changed", **options).total.tokens


@pytest.mark.parametrize("difference", ["weights", "tokenizer", "protocol", "stride", "precision"])
def test_other_settings_are_never_mixed_in(difference, score, corpus, tmp_path, caplog):
    folder = models.save(tmp_path / "model", models.build("gpt2"), models.byte_level_tokenizer())
    score(corpus, model=folder, output=tmp_path / "run")
    tokenizer = models.byte_fallback_tokenizer() if difference == "tokenizer" else models.byte_level_tokenizer()
    models.save(folder, models.build("gpt2", seed=int(difference == "weights")), tokenizer)
    others = {"protocol": "lm-eval", "stride": 5, "precision": "bfloat16"}
    options = {"model": folder} | ({difference: others[difference]} if difference in others else {})

    with pytest.raises(UsageError, match=f"other settings: {difference} .*--overwrite"):
        score(corpus, output=tmp_path / "run", **options)
    assert score(corpus, output=tmp_path / "new", reuse=tmp_path / "run", **options).work.tokens_reused == 0
    assert f"other settings: {difference}" in caplog.text
    (tmp_path / "run/tokens/notes.txt").write_text("mine")
    assert score(corpus, output=tmp_path / "run", overwrite=True, **options).work.tokens_reused == 0
    assert_equal_runs(Run(tmp_path / "run"), Run(tmp_path / "new"))
    assert (tmp_path / "run/tokens/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["summary.json", "documents/mine.parquet"])
def test_someone_elses_files_are_not_replaced(name, score, corpus, tmp_path):
    corpora.write_jsonl(tmp_path / name, [{"mine": True}])
    with pytest.raises(UsageError, match="did not write"):
        score(corpus, output=tmp_path, overwrite=True)
    assert (tmp_path / name).read_text() == '{"mine": true}\n'


def test_weights_that_change_after_the_launch_fail_the_run(score, corpus, tmp_path, monkeypatch):
    folder, load = (
        models.save(tmp_path / "model", models.build("gpt2"), models.byte_level_tokenizer()),
        cache.load_model,
    )
    monkeypatch.setattr(cache, "load_model", lambda *a: models.build("gpt2", 1).save_pretrained(folder) or load(*a))
    with pytest.raises(RunError, match=r"weights .* not the same"):
        score(corpus, model=folder, output=tmp_path / "run")


def test_a_second_launch_takes_over_before_any_change_of_the_first(score, tmp_path):
    """The second launch runs from start to end between a check of the first and the change that follows it.

    It asks for the input that the run had before, so it needs the very parts that the first launch replaces.
    """
    rows, options = corpora.records(8, words=12), {"part_bytes": 300, "max_rejected": 1, "beam_args": ONE_THREAD}
    old, new = (
        corpora.write_jsonl(tmp_path / f"{name}/a.jsonl", rows[:count] + [{}] * (count == 8))
        for name, count in (("old", 6), ("new", 8))
    )
    score(old, output=tmp_path / "before", **options)
    left_whole = 0
    for change in itertools.count():
        run = shutil.copytree(tmp_path / "before", tmp_path / f"run-{change}")

        def take_over(is_first, run=run):
            with ThreadPoolExecutor() as pool:
                return is_first and pool.submit(score, old, output=run, **options).result()

        with at_request(change + 1, CHANGES, take_over) as state, suppress(CorpuspplError):
            score(new, output=run, **options)
        if not state["has_struck"]:
            break
        if (run / "summary.json").exists():
            left_whole += 1
        else:  # the first removed a file that the second needs, and so took back its summary
            score(old, output=run, **options)
        assert_equal_runs(Run(run), Run(tmp_path / "before"))
        assert not (run / "_work").exists()
    assert change > 20
    assert left_whole >= change - 2


@pytest.mark.parametrize("with_ids", [True, False])
def test_a_sample_is_the_same_every_night(with_ids, score, tmp_path):
    rows = [{"text": f"mill {number}"} | ({"id": number} if with_ids else {}) for number in range(400)]
    later = [row | {"text": f"{row['text']}!"} for row in rows] if with_ids else rows
    picked = []
    for night, records in enumerate([rows, later[::-1]]):
        path = corpora.write_jsonl(tmp_path / f"{night}.jsonl", records)
        assert score(path, output=tmp_path / str(night), sample=0.25).sample == 0.25
        picked.append({text.rstrip("!") for text in Run(tmp_path / str(night)).column("text")})
    assert picked[0] == picked[1]
    assert 70 < len(picked[0]) < 130


def test_steps_that_are_repeated_late_harm_nothing(score, tmp_path, monkeypatch):
    """The middle one of three files that share a part has changed, so the update removed that part."""
    for number in range(3):
        corpora.write_jsonl(tmp_path / f"in/{number}.jsonl", corpora.records(3, number))
    score(tmp_path / "in", output=tmp_path / "run")
    corpora.write_jsonl(tmp_path / "in/1.jsonl", corpora.records(3, 9))
    steps = {}

    def remember(job, files):
        steps["job"] = job
        return earlier.survey(job, files)

    with monkeypatch.context() as patch:
        patch.setattr(Launch, "remove_own_work", lambda _: None)
        patch.setattr(launcher, "survey", remember)
        patch.setattr("corpusppl.transforms.plan.Plan", lambda *parts: steps.setdefault("plan", Plan(*parts)))
        score(tmp_path / "in", output=tmp_path / "run")
    job, plan, expected = steps["job"], steps["plan"], Run(tmp_path / "run")

    assert commit_plan(stage_shard(decode_shard(*load_shards(job.launch)), job), job) == Plan([], [], [])
    outcome = carry_parts(*carried_batches(plan), job)
    outcome.add(score_task(*plan.tasks, [], job))
    assert outcome.parts == job.launch.run.manifest().parts
    for _ in range(2):  # the second time, the working files are gone
        summarize(Outcome(), job)
        job.launch.remove_own_work()
    assert_equal_runs(Run(tmp_path / "run"), expected)
