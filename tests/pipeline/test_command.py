"""What a person sees: the table, and one clear line for each mistake."""

import gzip
import inspect
import json
import os
import pty
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from datetime import date
from functools import partial
from importlib.metadata import version

import pytest
from transformers import AutoConfig

from corpusppl import pipeline
from corpusppl.pipeline import show
from corpusppl.pipeline.cli.arguments import parse
from corpusppl.pipeline.render.terminal.progress_bar import describe
from corpusppl.schemas.errors import UsageError
from corpusppl.schemas.options import ScoreOptions, SelectOptions
from corpusppl.transforms import ScoreDocuments
from tests.support import corpora, models
from tests.support.runs import Run, assert_equal_runs


def test_the_closing_table(command, corpus, plain_run):
    code, table, error = command(corpus, "--group-by=lang")
    assert (code, error) == (0, "")
    for label, figures in [("total", plain_run.summary["total"]), *plain_run.summary["groups"]["lang"].items()]:
        (row,) = (line for line in table.splitlines() if line.split()[:1] == [label])
        assert f"{figures['perplexity']:.2f}" in row
        assert f"{figures['bits_per_byte']:.4f}" in row
        assert "{:.3f}-{:.3f}".format(*figures["bits_per_byte_ci95"]) in row
    assert "macro average" in table
    assert "default: window 32, stride 16" in table


def test_users_text_stays_text(command, tmp_path):
    path = corpora.write_jsonl(tmp_path / "a.jsonl", [{"text": "mill", "kind": "\x1b[2J[bold]:smile:\u202e"}])
    assert "\\x1b[2J[bold]:smile:\\u202e" in command(path, "--group-by=kind")[1]
    error = command(corpora.write_jsonl(tmp_path / "b.jsonl", [{"\x1b]0;x\x07": 1}]))[2]
    assert "\\x1b]0;x\\x07" in error


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--text-field=body"], "found: id, lang, text"),
        (["--group-by=language"], "--group-by language: no record has that field"),
        (["--id-field=key"], "--id-field key"),
        (["--window=33"], "context of 32"),
        (["--window=8", "--stride=9"], "--stride 9"),
        (["--window=0"], "--window: it should be at least 2, not 0"),
        (["--sample=2"], "--sample: it should be at most 1, not 2; write a percentage"),
        (["--sample=x%"], "--sample: 'x%' is not a number"),
        (["--encoding=klingon"], "--encoding"),
        (["--model=./nowhere"], "no such folder"),
        (["--revision=main"], "hub model"),
        (["--reuse=nowhere"], "no run is there"),
        (["--windwo=8"], "Unknown option: --windwo"),
        (["--direct_num_worker", "2"], "Unknown option: --direct_num_worker"),
        (["--dry_run=true"], "write --dry-run"),
        (["--runner=Sprak"], "--runner Sprak"),
        (["nowhere/*.jsonl"], "matches no file"),
        (["warp://corpus"], "Protocol not known"),
    ],
)
def test_a_mistake_gets_one_line(arguments, named, command, corpus, tmp_path):
    code, table, error = command(corpus, *arguments)
    assert (code, table, error.count("\n")) == (2, "", 1)
    assert named in error
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("config", "named"),
    [
        (AutoConfig.for_model("bert").to_dict(), "masked language model"),
        (AutoConfig.for_model("bart").to_dict(), "encoder-decoder"),
        ({"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}, "--trust-remote-code"),
        (models.build("gpt2").config.to_dict(), "no tokenizer files"),
    ],
    ids=["bert", "bart", "own code", "no tokenizer"],
)
def test_unsuitable_models_are_refused(config, named, command, corpus, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "mine.py").write_text("raise SystemExit('this must not run')")
    code, _, error = command(corpus, f"--model={tmp_path}")
    assert (code, named in error) == (2, True), error


def test_a_checkpoint_without_its_head_is_refused(command, corpus, tmp_path):
    folder = models.save(tmp_path / "model", models.build("llama").model, models.byte_level_tokenizer())
    code, _, error = command(corpus, f"--model={folder}")
    assert (code, "lm_head.weight" in error) == (2, True), error


def test_a_models_own_code_runs_on_request(command, corpus, plain_run, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder = models.save(tmp_path / "model", models.build("gpt2"), models.byte_level_tokenizer())
    (folder / "mine.py").write_text(
        "from transformers import GPT2Config, GPT2LMHeadModel\n"
        "class Config(GPT2Config):\n    model_type = 'mine'\n"
        "class Model(GPT2LMHeadModel):\n    config_class = Config\n"
    )
    own = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config", "AutoModelForCausalLM": "mine.Model"}}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | own))
    assert command(corpus, f"--model={folder}", "--trust-remote-code", "--group-by=lang")[0] == 0
    assert_equal_runs(Run(tmp_path / "run"), plain_run)


def test_beam_options_are_told_from_inputs():
    options = parse(["score", "--job_name", "a", "--runner", "R", "a", "--model=m", "b", "--output=o"])
    assert (options["inputs"], options["beam_args"]) == (["a", "b"], ["--job_name", "a", "--runner", "R"])


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--group-by a --group-by=b,c --exclude '[\"x\"]'", {"group_by": ("a", "b,c"), "exclude": ('["x"]',)}),
        ("--sample 5% --min-shift=0.5 --window 3 --window 4", {"sample": 0.05, "min_shift": 0.5, "window": 4}),
        (r"--delimiter '\t' --id-field none --no-text", {"delimiter": "\t", "id_field": "none", "no_text": True}),
        ("--date 2027-01-02 --audit -- -b", {"date": date(2027, 1, 2), "audit": True, "inputs": ("a", "-b")}),
    ],
)
def test_the_spellings_of_flags(words, expected):
    given = parse(shlex.split(f"score a --model m --output o {words}"))
    assert given.pop("command") == "score"
    assert ScoreOptions.checked(**given).model_dump(include=set(expected)) == expected


def test_a_pair_and_an_empty_value_but_no_abbreviation():
    given = parse(["select", "run", "--output=o", "--percentiles", "0", "33", "--by", ""])
    del given["command"]
    assert SelectOptions.checked(**given) == SelectOptions(run="run", output="o", percentiles=(0, 33), by="")
    with pytest.raises(UsageError, match="Unknown option: --bucket"):
        parse(["select", "run", "--output=o", "--bucket"])


def test_functions_show_their_options_as_parameters():
    assert str(inspect.signature(show)) == (
        "(run: str, document_id: str, *, start: int = 0, tokens: int = 5000) -> 'ScoredDocument'"
    )
    assert "tokens: How many tokens to show." in show.__doc__
    public = [getattr(pipeline, name) for name in pipeline.__all__]
    assert all(inspect.signature(one).parameters for one in [*public, pipeline.TextScorer.score])
    assert list(inspect.signature(ScoreDocuments).parameters)[:2] == ["model", "revision"]
    with pytest.raises(UsageError, match="--tokens"):
        show("run", "id", tokens=0)


def test_a_few_bad_records_are_stored_and_shown(command, tmp_path):
    (tmp_path / "a.jsonl").write_bytes(b"{oops\n" + corpora.jsonl(corpora.records(99, words=4)))
    code, table, _ = command(tmp_path / "a.jsonl")
    run = Run(tmp_path / "run")
    assert (code, run.summary["rejected"], run.column("record")) == (0, 1, list(range(1, 100)))
    assert run.rejected.select(["source", "record"]).to_pylist() == [{"source": "a.jsonl", "record": 0}]
    assert "Rejected 1 " in table


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("many.jsonl", b'{"text": null}\n' * 20, "20 of 1,020 records were rejected"),
        ("one.jsonl", b'{"text": "a"}\n' * 98 + b"{oops\n" * 2, "one.jsonl (2 of 100 records, first at record 98)"),
        ("cut.jsonl.gz", gzip.compress(corpora.jsonl(corpora.records(50)))[:-20], "cannot read cut.jsonl.gz"),
    ],
    ids=["overall", "one file", "truncated"],
)
def test_bad_input_costs_no_scoring_and_leaves_the_run_whole(name, content, named, command, tmp_path, monkeypatch):
    folder = corpora.write_jsonl(tmp_path / "in/good.jsonl", corpora.records(1000, words=3)).parent
    (folder / name).write_bytes(content)
    assert command(folder, f"--exclude={name}")[0] == 0
    before = Run(tmp_path / "run")
    assert (before.summary["inputs"]["excluded"], before.summary["inputs"]["excluded_files"]) == ([name], 1)

    monkeypatch.setattr("corpusppl.transforms.model.cache.load_model", None)
    code, _, error = command(folder, "--overwrite", "--window=8")
    assert (code, named in error, name in error, "Traceback" in error) == (1, True, True, False), error
    assert_equal_runs(Run(tmp_path / "run"), before)
    assert command(folder, f"--exclude={name}")[0] == 0
    assert command(folder, f"--output={tmp_path / 'new'}")[0] == 1
    assert not (tmp_path / "new/summary.json").exists()


def test_a_missing_marker_and_skipped_files(command, tmp_path):
    folder = corpora.write_jsonl(tmp_path / "in/a.jsonl", corpora.records(3)).parent
    (folder / "logo.png").touch()
    code, _, error = command(folder, "--require-marker=_SUCCESS")
    assert (code, "_SUCCESS is missing" in error) == (1, True)
    (folder / "_SUCCESS").touch()
    code, _, error = command(folder, "--require-marker=_SUCCESS")
    assert (code, "logo.png" in error, "_SUCCESS" in error) == (0, True, False)


def test_groups_are_checked_across_the_whole_input(command, tmp_path, monkeypatch):
    for number in range(5):
        corpora.write_jsonl(tmp_path / f"in/{number}.jsonl", corpora.records(10, seed=number))
    monkeypatch.setattr("corpusppl.transforms.totals.MAX_GROUPS", 20)
    for field, named in (("id", "more than 20 different values"), ("topic", "no record has that field")):
        code, _, error = command(tmp_path / "in", f"--group-by={field}", "--part-bytes=500")
        assert (code, named in error, error.count("\n")) == (2, True, 1), error


def test_dry_run(command, corpus, tmp_path):
    code, report, _ = command(corpus, "--dry-run")
    assert (code, "Documents  60," in report, (tmp_path / "run").exists()) == (0, True, False)


def test_progress_gives_the_rate_and_the_time_left():
    assert describe(1000, 61_000, seconds=2) == "1,000 of 61,000 tokens, 500 tokens/s, 0:02:00 left"


def test_help_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "corpusppl.pipeline", "score", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "--group-by" in result.stdout
    assert "cyclopts" in imported
    assert not imported & {"apache_beam", "torch", "transformers", "pyarrow"}


def test_a_model_from_the_hub_leaves_no_warning_at_exit(corpus, tmp_path):
    flags = ["--model=distilbert/distilgpt2", f"--output={tmp_path / 'run'}", "--dry-run"]
    command = [sys.executable, "-m", "corpusppl.pipeline", "score", corpus, *flags]
    assert "leaked" not in subprocess.run(command, capture_output=True, text=True, check=True).stderr


def test_a_terminal_shows_a_bar_and_no_noise(tiny_model, tmp_path):
    path = corpora.write_jsonl(tmp_path / "a.jsonl", corpora.records(6000))
    screen, terminal = pty.openpty()
    command = [
        sys.executable,
        "-m",
        "corpusppl.pipeline",
        "score",
        path,
        "--model",
        tiny_model,
        "--output",
        tmp_path / "run",
    ]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as stream, suppress(OSError):  # raised when the terminal closes
            while block := stream.read(4096):
                shown += block
    lines = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", shown.decode()).splitlines()
    assert process.returncode == 0
    assert any("tokens/s" in line and "left" in line for line in lines)
    assert [line for line in lines if line.strip() and not re.search("Reading|Scoring", line)] == []


def test_the_version(cli):
    assert cli("--version")[:2] == (0, f"{version('corpusppl')}\n")


def test_an_output_that_is_named_like_a_file_needs_a_slash(command, cli, corpus, plain_run, tmp_path):
    for start in (partial(command, corpus), partial(cli, "select", plain_run.location, "--top=1")):
        code, _, error = start(f"--output={tmp_path}/x.CSV")
        assert (code, "is a folder, not a .CSV file" in error, list(tmp_path.iterdir())) == (2, True, [])
    assert command(corpus, f"--output={tmp_path}/x.parquet/")[0] == 0
    assert cli("select", tmp_path / "x.parquet", "--top=1", f"--output={tmp_path}/y.jsonl/")[0] == 0
