"""Findings from night to night, and the audit as the last step of a job."""

import json
import random
import shutil
from unittest.mock import Mock

import pytest

from corpusppl.pipeline import audit, gate, read_audit
from corpusppl.transforms.analysis.audit import reference, steps
from tests.support import corpora
from tests.support.generated import scored_rows
from tests.support.nights import Nights

FIRST = {f"{lang}{seed}": scored_rows(60, seed, lang, bpb) for lang, bpb in (("en", 1), ("de", 2)) for seed in range(5)}
GARBLED = scored_rows(50, 99, bpb=2.5)


@pytest.fixture
def nights(tmp_path, no_page):
    return Nights(tmp_path, FIRST)


def healthy(seed):
    return {f"en{seed}": scored_rows(40, seed), f"de{seed}": scored_rows(40, seed, "de", 2)}


def blamed(result):
    return [finding.files for finding in result.findings]


def test_templated_spam_among_healthy_additions_is_named(nights):
    assert [nights.next(healthy(seed)).verdict for seed in (10, 11)] == ["pass"] * 2
    spam = [row | {"text": f"Buy the best {row['id']} today and save on all our offers"} for row in scored_rows(60, 99)]
    (finding,) = nights.next(healthy(12) | {"spam": spam}).findings
    assert (finding.files, finding.documents, finding.kind) == (["spam"], 60, "templated")
    assert len(finding.tokens) == 6 and all(token in spam[0]["text"] for token in finding.tokens)


@pytest.mark.parametrize("budget", [100_000, 400])
def test_a_bad_file_fails_each_night_until_it_is_pulled(budget, nights, monkeypatch):
    monkeypatch.setattr(reference, "TEXTS_SAMPLED", budget)
    monkeypatch.setattr(reference, "TEXTS_OF_FINDINGS", budget)
    # It is so large that pulling it would count as a loss.
    truncated = [row | {"text": row["text"][:12]} for row in scored_rows(500, 99)]
    first = nights.next({"cut": truncated})
    assert (blamed(first), first.findings[0].since) == ([["cut"]], None)
    for seed in (10, 11):
        (finding,) = nights.next(healthy(seed)).findings
        assert (finding.id, finding.files, finding.since) == (first.findings[0].id, ["cut"], first.run)
    assert blamed(nights.next({"renamed": truncated}, without=["cut"])) == [["renamed"]]
    assert nights.next(healthy(12), without=["renamed"]).verdict == "pass"
    assert blamed(nights.next({"back": truncated})) == [["back"]]


def test_an_incident_weakens_no_later_test(nights):
    nights.next({"bad": GARBLED})
    assert nights.next(healthy(10)).texts.added == 80
    result = nights.next({"again": scored_rows(50, 98, bpb=2.5), "other": scored_rows(30, 98, "de", 0.8)})
    assert blamed(result) == [["again"], ["other"], ["bad"]]


def test_a_finding_closes_file_by_file_and_when_a_file_is_mended(nights):
    mixed = scored_rows(20, 97)
    assert blamed(nights.next({"a": GARBLED, "b": scored_rows(90, 98, bpb=2.5) + mixed})) == [["a", "b"]]
    assert blamed(nights.next({"a": GARBLED[:5]})) == [["a", "b"]]
    assert blamed(nights.next({"b": mixed})) == [["a"]]
    assert nights.next(without=["a"]).verdict == "pass"


@pytest.mark.parametrize("pulled", ["copy", "en0"])
def test_duplicates_stay_open_until_either_file_goes(pulled, nights):
    assert blamed(nights.next({"copy": FIRST["en0"]})) == [["copy"]]
    assert blamed(nights.next(healthy(10))) == [["copy"]]
    assert nights.next(without=[pulled]).verdict == "pass"


def test_findings_about_counts_stay_open_until_the_count_is_back(nights):
    lost = {name: rows for name, rows in FIRST.items() if name.startswith("de")}
    for files in ({}, {"en10": scored_rows(40, 10)}):
        result = nights.next(files, without=lost, rejected=30)
        assert {(one.kind, one.group) for one in result.findings} == {("vanished", "de"), ("rejected", None)}
    assert nights.next(lost).verdict == "pass"


def test_accepting_makes_a_change_the_norm(nights, cli):
    nights.next({"new": GARBLED}, without=["de0", "de1", "de2"])
    assert cli("audit", nights.runs[-1])[0] == 3
    code, printed, _ = cli("audit", nights.runs[-1], "--accept")
    assert (code, "Accepted: new (lang = en)" in printed, read_audit(nights.runs[-1]).verdict) == (0, True, "pass")
    assert nights.next({"more": scored_rows(50, 98, bpb=2.5)}).verdict == "pass"
    assert nights.next({"yet more": scored_rows(50, 97, bpb=2.5)} | healthy(10)).verdict == "pass"
    assert blamed(nights.next({"other": scored_rows(50, 96, bpb=0.2)})) == [["other"]]


def test_accepting_one_kind_of_fault_lets_no_other_through(nights):
    empty = [{"lang": "en", "text": "", "bpb": 0}] * 15
    nights.next({"empty": empty})
    assert audit(nights.runs[-1], accept=True).accepted[0].kind == "empty"
    german = [row | {"lang": "de"} for row in empty]
    result = nights.next(
        {"more": scored_rows(1, 98) + empty, "bad": GARBLED, "de": scored_rows(1, 98, "de", 2) + german}
    )
    assert blamed(result) == [["bad"], ["de"]]


def test_a_finding_outlasts_a_change_of_fields(nights):
    nights.next({"bad": GARBLED})
    for nights.group_by in (["lang", "id"], [], ["lang"], ["lang"]):
        assert blamed(nights.next(healthy(10 + len(nights.runs)))) == [["bad"]]
    assert blamed(nights.next({"other": scored_rows(50, 98, "de", 1)}, without=["bad"])) == [["other"]]


def test_a_leak_from_another_source_is_found_and_closes_when_it_stops(nights):
    def feed(night, leak):
        rows = scored_rows(600, 10 + night), scored_rows(600, 100 + night, bpb=1.35)
        mixed = [rows[chance.random() < leak][at] for at in range(600)]
        return {f"file{at}": mixed[at::30] for at in range(30)}

    chance = random.Random(0)
    results = [nights.next(feed(night, 0.08 * night)) for night in range(5)]
    assert [result.verdict for result in results[::4]] == ["pass", "drift"]
    assert {(one.group, *one.files) for one in results[-1].findings} == {("en",)}
    assert nights.next(feed(5, 0)).verdict == "pass"


def test_a_change_too_slow_for_one_night_shows_against_older_ones(nights):
    results = [nights.next({f"trickle{night}": scored_rows(9, 10 + night, bpb=1.4)}) for night in range(6)]
    assert results[0].verdict == "pass"
    assert {(one.kind, one.group) for one in results[-1].findings} == {("slow_drift", "en")}
    assert nights.next(without=[f"trickle{night}" for night in range(6)]).verdict == "pass"


@pytest.fixture
def night(command, tmp_path):
    """Scores the folder `in` into the series `runs`. Gives the exit code, the audit and the log."""
    corpora.write_jsonl(tmp_path / "in/good.jsonl", corpora.records(120))

    def run(day, *flags, audit=True):
        output, date = f"--output={tmp_path}/runs/{{date}}", f"2026-01-{day:02}"
        code, _, log = command(
            tmp_path / "in", "--group-by=lang", output, f"--date={date}", *["--audit"] * audit, *flags
        )
        return code, read_audit(tmp_path / "runs" / date) if audit and code in (0, 3) else None, log

    return run


def add_spam(folder, name="spam.jsonl"):
    rows = [{"lang": "en", "text": f"Buy {name} number {number} now and save on all offers"} for number in range(30)]
    return corpora.write_jsonl(folder / "in" / name, rows)


def test_the_job_keeps_failing_until_the_finding_is_accepted(night, tmp_path, monkeypatch):
    assert night(1)[1].verdict == "no_baseline"
    add_spam(tmp_path)
    code, result, log = night(2)
    assert (code, blamed(result)[0], gate.NEW_DRIFT_LOGGED in log) == (3, ["spam.jsonl"], True)
    # The same steps in a loop give the same audit.
    assert audit(tmp_path / "runs/2026-01-02", baseline=tmp_path / "runs/2026-01-01") == result
    assert "spam.jsonl" in (tmp_path / "runs/2026-01-02/report.html").read_text()

    shutil.rmtree(tmp_path / "runs/2026-01-01")
    assert night(3, audit=False)[0] == 0
    corpora.write_jsonl(tmp_path / "in/more.jsonl", corpora.records(20, seed=1))
    measure = Mock(wraps=steps.measure)
    monkeypatch.setattr(steps, "measure", measure)
    code, result, log = night(4)
    assert (code, result.baseline[-2:], gate.OPEN_DRIFT_LOGGED in log) == (3, "02", True)
    assert [len(call.args[0]) for call in measure.call_args_list] == [20]  # only what has changed
    assert night(5, "--exclude", *result.findings[0].files)[0] == 0
    shutil.rmtree(tmp_path / "runs/2026-01-05")

    assert audit(tmp_path / "runs/2026-01-02", accept=True).verdict == "pass"  # not the latest night
    assert night(5)[0] == 0
    assert not (tmp_path / "runs/2026-01-05/_work").exists()


def test_running_a_night_again_keeps_its_acceptance_for_those_texts_alone(night, no_page, tmp_path):
    night(1)
    add_spam(tmp_path)
    night(2)
    audit(tmp_path / "runs/2026-01-02", accept=True)
    corpora.write_jsonl(tmp_path / "in/more.jsonl", corpora.records(20, seed=1))
    code, result, _ = night(2)
    assert (code, result.accepted[0].files) == (0, ["spam.jsonl"])
    add_spam(tmp_path, "other").rename(tmp_path / "in/spam.jsonl")
    assert night(2)[0] == 3
    assert night(2, f"--baseline={tmp_path}/runs/2026-01-02")[0] == 0  # its own baseline
    (tmp_path / "in/broken.jsonl").write_text("{")  # a part without documents
    assert night(3, "--max-rejected=1")[0] == 0


def test_one_damaged_file_neither_blocks_nor_resets_the_series(night, no_page, tmp_path):
    night(1)
    add_spam(tmp_path)
    night(2)
    second = tmp_path / "runs/2026-01-02"
    whole = shutil.copytree(second, tmp_path / "whole")
    for pattern in ("audit.json", "summary.json", "_manifest.json", "_reference", "documents/*"):
        for path in second.glob(pattern):
            content = path.read_bytes()
            path.unlink()  # It may be a hard link that other nights share.
            path.write_bytes(content[:100])
        code, result, _ = night(3, *["--overwrite"] * ("*" in pattern))
        assert (code, blamed(result)[0]) == (3, ["spam.jsonl"]), pattern
        assert any("2026-01-02" in caveat for caveat in result.caveats), pattern
        for folder in (second, tmp_path / "runs/2026-01-03"):
            shutil.rmtree(folder)
        shutil.copytree(whole, second)


def test_a_named_series_needs_no_audit_but_has_to_exist(night, no_page, command, tmp_path):
    night(1, audit=False)
    add_spam(tmp_path)
    flags = tmp_path / "in", "--group-by=lang", "--date=2026-01-02"
    assert command(*flags, f"--baseline={tmp_path}/runs/{{date}}")[0] == 3
    code, _, log = command(*flags, f"--baseline={tmp_path}/typo/{{date}}")
    assert (code, "no usable run" in log) == (2, True)
    assert "other settings" in command(*flags, f"--baseline={tmp_path}/runs/{{date}}", "--stride=8", "--overwrite")[2]
    assert "needs --baseline" in command(tmp_path / "in", "--audit")[2]


def test_a_failed_night_of_format_1_stands_for_its_baseline(night, no_page, tmp_path):
    night(1)
    add_spam(tmp_path)
    night(2)
    for path in tmp_path.glob("runs/*/_reference"):
        path.unlink()
    path = tmp_path / "runs/2026-01-02/audit.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 1}))
    code, result, _ = night(3)
    assert (code, result.baseline[-2:]) == (3, "01")
    for day in (1, 3):
        shutil.rmtree(tmp_path / f"runs/2026-01-0{day}")
    assert "the last run that passed is gone" in night(3)[2]


def test_the_verdict_is_written_without_the_report_and_without_text(night, tmp_path, monkeypatch):
    night(1, "--no-text")
    corpora.write_jsonl(tmp_path / "in/spam.jsonl", [{"lang": "en", "text": "offers " * at} for at in range(10, 50)])
    monkeypatch.setattr(gate, "_page", lambda *_: 1 / 0)
    code, result, log = night(2, "--no-text")
    assert (code, blamed(result)[0], gate.NO_REPORT_LOGGED in log) == (3, ["spam.jsonl"], True)
    assert not (tmp_path / "runs/2026-01-02/report.html").exists()
    assert "offers" not in result.model_dump_json()
    code, result, log = night(3, "--stride=8")
    assert (result.verdict, "stride" in result.caveats[0], gate.NO_BASELINE_LOGGED in log) == (
        "no_baseline",
        True,
        True,
    )
