"""A night costs what changed: the parts of unchanged files are carried over, and those files are not read."""

import os
import shutil
import subprocess
import sys
from collections import Counter

import pytest

from corpusppl.pipeline import read_summary
from corpusppl.schemas.errors import UsageError
from corpusppl.transforms import stage
from corpusppl.transforms.analysis.show import spell_token_types
from corpusppl.transforms.analysis.stored_run import StoredRun
from corpusppl.transforms.profile_merging import NO_PART
from corpusppl.transforms.store.run_folder import RunFolder
from tests.support import corpora, stores
from tests.support.runs import Run, assert_same_rows

OPTIONS = {"group_by": "lang", "part_bytes": 2500, "max_rejected": 0.5}
FILES = {
    "large.jsonl": [*corpora.records(40), {"text": None}],
    **{f"small-{number}.jsonl": [*corpora.records(2, number + 1, words=12), {}] for number in range(9)},
    "empty.jsonl": [],
}


def deliver(folder, files):
    shutil.rmtree(folder, ignore_errors=True)
    for name, rows in files.items():
        corpora.write_jsonl(folder / name, rows)
    return folder


@pytest.fixture
def files_read(monkeypatch):
    sources, read = [], stage.read_documents
    monkeypatch.setattr(stage, "read_documents", lambda file, *rest: sources.append(file.source) or read(file, *rest))
    return sources


def keys_of(run):
    return dict(zip(zip(run.column("source"), run.column("record"), strict=True), run.column("doc_key"), strict=True))


@pytest.mark.parametrize("in_place", [False, True])
def test_only_new_and_changed_files_are_read(in_place, score, files_read, tmp_path):
    score(deliver(tmp_path / "monday", FILES), output=tmp_path / "one", **OPTIONS)
    before, parts = Run(tmp_path / "one"), RunFolder(f"file://{tmp_path}/one").manifest().parts
    shared = next(part.sources for part in parts.values() if "small-2.jsonl" in part.sources)
    assert len(shared) > 2
    files = FILES | {
        "a.jsonl": corpora.records(2, 50),
        "small-2.jsonl": FILES["small-2.jsonl"] + corpora.records(1, 51),
    }
    del files["small-8.jsonl"]

    files_read.clear()
    output = tmp_path / ("one" if in_place else "two")
    summary = score(deliver(tmp_path / "tuesday", files), output=output, reuse=tmp_path / "one", **OPTIONS)
    assert sorted(files_read) == ["a.jsonl", "small-2.jsonl"]
    untouched = {
        name for name, part in parts.items() if part.sources.keys().isdisjoint(["small-2.jsonl", "small-8.jsonl"])
    }
    assert summary.work.parts_carried == len(untouched) > 2
    if not in_place:
        assert all((output / f"tokens/{name}.parquet").stat().st_nlink == 2 for name in untouched)
        shutil.rmtree(tmp_path / "one")

    run, fresh = Run(output), score(tmp_path / "tuesday", output=tmp_path / "fresh", **OPTIONS)
    assert_same_rows(run, Run(tmp_path / "fresh"))
    added = {row["id"] for row in corpora.records(2, 50) + corpora.records(1, 51)}
    assert summary.work.tokens_computed == sum(row["tokens"] for row in run.documents.to_pylist() if row["id"] in added)
    assert summary.groups["lang"]["en"].nll == pytest.approx(fresh.groups["lang"]["en"].nll, rel=1e-6)
    old, new = keys_of(before), keys_of(run)
    assert all(new[place] == old[place] for place in new.keys() & old.keys())
    assert new["a.jsonl", 0] == len(FILES) << 32


def test_a_token_is_spelled_after_the_part_that_the_profile_named_has_left(score, tmp_path):
    files = {f"{number}.jsonl": [{"text": "the mill"}] for number in range(4)}
    score(deliver(tmp_path / "in", files), output=tmp_path / "run", part_bytes=1)
    run = StoredRun(tmp_path / "run")
    ids, spelled = run.tables.token_types.token_id, spell_token_types(run, run.tables.token_types.token_id)
    (source,) = run.manifest.parts[run.part_named(run.tables.token_types.part[0])].sources
    (tmp_path / "in" / source).unlink()
    score(tmp_path / "in", output=tmp_path / "run")
    run = StoredRun(tmp_path / "run")
    assert (set(run.tables.token_types.part), spell_token_types(run, ids)) == ({NO_PART}, spelled)


def test_a_file_name_need_not_be_utf_8(score, tmp_path):
    corpora.write_jsonl(tmp_path / "in" / os.fsdecode(b"caf\xe9.jsonl"), corpora.records(2))
    for carried in (0, 1):
        assert score(tmp_path / "in", output=tmp_path / "run").work.parts_carried == carried


def test_an_edit_that_keeps_size_and_time_is_noticed(score, tmp_path):
    path = corpora.write_jsonl(tmp_path / "a.jsonl", [{"text": "the mill"}])
    score(path, output=tmp_path / "run")
    status = path.stat()
    corpora.write_jsonl(path, [{"text": "the mull"}])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    score(path, output=tmp_path / "run")
    assert Run(tmp_path / "run").column("text") == ["the mull"]


@pytest.mark.parametrize(
    "change", [{"group_by": ()}, {"id_field": "lang"}, {"no_text": True}, {"sample": 0.9}, "reader"]
)
def test_other_reading_options_read_every_file_again(change, score, files_read, tmp_path, monkeypatch):
    score(deliver(tmp_path / "in", FILES), output=tmp_path / "one", **OPTIONS)
    files_read.clear()
    if change == "reader":
        monkeypatch.setattr("corpusppl.pipeline.launch.settings.READER_VERSION", 1000)
    options = OPTIONS | ({} if change == "reader" else change)
    summary = score(tmp_path / "in", output=tmp_path / "two", reuse=tmp_path / "one", **options)
    assert (sorted(files_read), summary.work.tokens_computed) == (sorted(FILES), 0)


def test_the_rejected_records_of_carried_files_still_count(command, tmp_path):
    deliver(tmp_path / "in", FILES)
    assert command(tmp_path / "in", "--max-rejected=50%")[0] == 0
    code, _, error = command(tmp_path / "in")
    assert (code, "10 of 68 records" in error, "no field 'text' (9)" in error) == (1, True, True), error


def test_a_launch_with_nothing_to_score_imports_no_torch(score, tiny_model, corpus, tmp_path):
    score(corpus, output=tmp_path / "one")
    arguments = ["score", corpus, f"--model={tiny_model}", "--device=cpu", f"--reuse={tmp_path}/one", "--output=two"]
    command = [sys.executable, "-X", "importtime", "-m", "corpusppl.pipeline", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "apache_beam" in imported
    assert not imported & {"torch", "transformers"}
    assert read_summary(tmp_path / "two").work.parts_carried == 1


def test_requests_for_each_part_on_s3(s3, s3_port, use_s3, score, tmp_path):
    """A launch has a fixed number of requests too, so this counts those that more parts add."""
    requests = []

    def count(run, files, **options):
        requests.clear()
        folder = deliver(tmp_path / "in", {f"{number}.jsonl": corpora.records(3, number) for number in range(files)})
        parts = score(folder, output=f"{s3}/{run}", part_bytes=1, **options).work.parts
        return parts, Counter(method for method, path in requests if "/progress" not in path)

    with stores.faulty_proxy(s3_port, lambda method, path: requests.append((method, path))) as port:
        use_s3(port)
        few, many = count("few", 1), count("many", 5)
        assert many[1].total() - few[1].total() <= 10 * (many[0] - few[0])
        few, many = count("few-2", 1, reuse=f"{s3}/few"), count("many-2", 5, reuse=f"{s3}/many")
        assert many[1].total() - few[1].total() <= 4 * (many[0] - few[0])
    assert not [
        path for method, path in requests if method in ("GET", "HEAD") and path.endswith((".parquet", ".profile"))
    ]
    use_s3(s3_port)
    assert_same_rows(Run(f"{s3}/many-2"), Run(f"{s3}/many"))


@pytest.mark.parametrize("option", ["group_by", "id_field"])
def test_a_field_that_leaves_with_its_last_file_is_missed_as_in_a_fresh_run(option, score, tmp_path):
    plain = {f"{number}.jsonl": corpora.records(2, number) for number in range(6)}
    labelled = {f"{name}.jsonl": [{"text": f"The text of {name}", "label": name}] for name in "yz"}
    options = {"output": tmp_path / "run", option: "label"}
    score(deliver(tmp_path / "in", plain | labelled), **options)
    (tmp_path / "in/y.jsonl").unlink()
    assert score(tmp_path / "in", **options).total.documents == 13
    (tmp_path / "in/z.jsonl").unlink()
    with pytest.raises(UsageError, match="label: no record has that field"):
        score(tmp_path / "in", **options)
    assert read_summary(tmp_path / "run").total.documents == 13
