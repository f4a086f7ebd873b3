"""Runs of conversations and prompts, and every command on them."""

import json
from functools import partial

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from corpusppl import pipeline
from corpusppl.schemas.errors import UsageError
from corpusppl.transforms.analysis.context import scored_spans
from tests.support import chats, corpora, models
from tests.support.runs import Run, assert_equal_runs

ROWS = chats.conversations(24, words=40)


@pytest.fixture(scope="module")
def chat_models(tmp_path_factory):
    """The same weights under two templates."""
    return {
        name: models.save(tmp_path_factory.mktemp(name), models.build("gpt2"), chats.chat_tokenizer(name))
        for name in ("chatml", "spaced")
    }


@pytest.fixture(scope="module")
def chats_file(tmp_path_factory):
    return corpora.write_jsonl(tmp_path_factory.mktemp("chats") / "chats.jsonl", ROWS)


@pytest.fixture(scope="module")
def score_chats(chat_models):
    return partial(pipeline.score, model=chat_models["chatml"], device="cpu", text_field="messages")


@pytest.fixture(scope="module")
def runs(score_chats, chat_models, chats_file, tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp("run") for name in chat_models}
    for name, folder in folders.items():
        score_chats(chats_file, model=chat_models[name], output=folder)
    return {name: Run(folder) for name, folder in folders.items()}


def tokens_by_document(run):
    bounds = np.flatnonzero(run.tokens["position"].to_numpy() == 0)[1:]
    return zip(*(np.split(run.tokens[name].to_numpy(), bounds) for name in ("token_id", "nll")), strict=True)


def forward(model, ids):
    """The NLL of each token but the first."""
    with torch.no_grad():
        logits = model(torch.tensor([ids[:-1]])).logits[0]
    return torch.nn.functional.cross_entropy(logits, torch.tensor(ids[1:]).long(), reduction="none").numpy()


def scored_texts(run):
    spans = scored_spans(run.documents, run.tokens).to_pylist()
    return [
        [text.encode()[span["byte_start"] : span["byte_end"]].decode() for span in own]
        for text, own in zip(run.column("text"), spans, strict=True)
    ]


def test_a_real_model_gives_the_scores_of_its_own_forward_pass(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    talks = [
        chats.turns("When does the ferry leave?", "At noon, from the north pier.", "Will it rain?", "Yes, until dusk."),
        [{"role": "system", "content": "You answer for the harbour office."}, *chats.turns("Où?", "Là-bas: 水")],
    ]
    corpus = corpora.write_jsonl(tmp_path / "a.jsonl", [{"text": one} for one in talks])
    pipeline.score(corpus, name, output=tmp_path / "run", device="cpu")
    run, tokenizer = Run(tmp_path / "run"), AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    assert scored_texts(run) == list(map(chats.answers, talks))
    for messages, (ids, nll) in zip(talks, tokens_by_document(run), strict=True):
        assert ids.tolist() == tokenizer.apply_chat_template(messages)["input_ids"]
        is_scored = ~np.isnan(nll[1:])
        np.testing.assert_allclose(nll[1:][is_scored], forward(model, ids.tolist())[is_scored], atol=1e-3, rtol=0)


@pytest.mark.parametrize("template", ["chatml", "spaced"])
def test_conversations_longer_than_the_window(template, runs, chat_models):
    run, model = runs[template], AutoModelForCausalLM.from_pretrained(chat_models[template])
    for ids, nll in list(tokens_by_document(run))[:3]:
        expected = np.full(len(ids), np.nan)
        # The first window starts as the template does, with a BOS or without. Later ones start with the prefix.
        for start in reversed(range(1, len(ids), 16)):
            window = [ids[0] if start == 1 else 0, *ids[start : start + 32]]
            expected[start : start + 32] = forward(model, window)
        assert len(ids) > 48 and 0 < np.isnan(nll).mean() < 1
        np.testing.assert_allclose(nll, np.where(np.isnan(nll), np.nan, expected), atol=1e-3, rtol=0)

    answers = [chats.answers(row["messages"]) for row in ROWS]
    assert scored_texts(run) == answers
    sizes = {"bytes": lambda text: len(text.encode()), "characters": len, "words": lambda text: len(text.split())}
    for name, size in sizes.items():
        assert run.column(name) == [sum(map(size, own)) for own in answers]
    assert run.summary["total"]["nll"] == pytest.approx(np.nansum(run.tokens["nll"].to_numpy(), dtype=float))
    assert run.summary["work"]["tokens_computed"] == len(run.tokens) - run.tokens["nll"].null_count


def test_reuse_follows_the_template(runs, score_chats, chat_models, chats_file, tmp_path, caplog):
    earlier = runs["chatml"].location
    changed = corpora.write_jsonl(tmp_path / "chats.jsonl", [*ROWS, {"messages": chats.turns("Now?", "No.")}])
    summary = score_chats(changed, output=tmp_path / "same", reuse=earlier)
    assert summary.work.tokens_computed == Run(tmp_path / "same").column("tokens")[-1] > 0
    assert summary.work.tokens_reused == runs["chatml"].summary["total"]["tokens"]

    summary = score_chats(chats_file, model=chat_models["spaced"], output=tmp_path / "other", reuse=earlier)
    assert summary.work.tokens_reused == 0 and "other settings: template" in caplog.text
    assert_equal_runs(Run(tmp_path / "other"), runs["spaced"])
    with pytest.raises(UsageError, match="other settings: template"):
        score_chats(chats_file, output=tmp_path / "other")


def test_a_stray_conversation_follows_the_template_and_plain_texts_do_not(
    score, chat_models, plain_run, tmp_path, monkeypatch
):
    monkeypatch.setattr("corpusppl.pipeline.launch.preview.DOCUMENTS_KEPT", 5)  # so the launcher does not see it
    rows = [*corpora.records(5), {"text": chats.turns("Now?", "No.")}, {"text": chats.turns("Now?")}]
    options = {"output": tmp_path / "run", "max_rejected": 0.2}
    score(corpora.write_jsonl(tmp_path / "a.jsonl", rows), model=chat_models["chatml"], **options)
    summary = score(tmp_path / "a.jsonl", model=chat_models["spaced"], **options)
    run = Run(tmp_path / "run")
    assert run.column("text")[-1] == "<s>[INST] Now? [/INST] No.<|stop|>"
    assert (summary.work.tokens_computed, summary.rejected) == (run.column("tokens")[-1], 1)
    assert run.column("nll")[:5] == pytest.approx(plain_run.column("nll")[:5], rel=1e-5)
    assert "chat_template" not in run.summary


@pytest.fixture
def score_mixed(score, chat_models, tmp_path, monkeypatch):
    """Scores six texts, and two conversations at some place among them. The launcher sees three documents."""
    monkeypatch.setattr("corpusppl.pipeline.launch.preview.DOCUMENTS_KEPT", 3)

    def run(place, output, **options):
        rows = corpora.records(6)
        rows[place:place] = [{"id": row["id"], "text": row["messages"]} for row in ROWS[:2]]
        corpus = corpora.write_jsonl(tmp_path / "mixed.jsonl", rows)
        return score(corpus, model=chat_models["chatml"], output=tmp_path / output, **options)

    return run


@pytest.mark.parametrize("place", [2, 6])
def test_a_few_conversations_have_their_markup_told_from_their_text(place, score_mixed, tmp_path):
    assert bool(score_mixed(place, "run").chat_template) == (place == 2)  # the launcher sees only the first documents
    pipeline.select(tmp_path / "run", output=tmp_path / "chosen", min_bpb=0)
    rows = [json.loads(line) for path in (tmp_path / "chosen").glob("*.jsonl") for line in path.open()]
    found = {
        row["id"]: [row["text"].encode()[one["byte_start"] : one["byte_end"]].decode() for one in row["scored_spans"]]
        for row in rows
    }
    expected = {row["id"]: [row["text"]] for row in corpora.records(6)}
    assert found == expected | {row["id"]: chats.answers(row["messages"]) for row in ROWS[:2]}


@pytest.mark.parametrize(("then", "now"), [(0, 6), (6, 0)])
def test_the_order_of_a_mixed_corpus_costs_neither_scores_nor_baseline(then, now, score_mixed, no_page, tmp_path):
    template = score_mixed(then, "first").chat_template
    assert bool(template) == (then == 0)
    assert score_mixed(now, "audited", baseline=tmp_path / "first").chat_template == template
    for summary in (score_mixed(now, "second", reuse=tmp_path / "first"), score_mixed(now, "first")):
        assert (summary.chat_template, summary.work.tokens_computed) == (template, 0)
    assert score_mixed(now, "first", overwrite=True).chat_template != template


def test_conversations_and_plain_texts_under_one_model_compare_as_corpora(score_mixed, tmp_path):
    assert [bool(score_mixed(place, name).chat_template) for place, name in ((0, "a"), (6, "b"))] == [True, False]
    comparison = pipeline.compare(tmp_path / "a", tmp_path / "b")
    assert (comparison.kind, comparison.caveats) == ("corpora", [])


def test_a_prompt_is_context(score, tiny_model, tmp_path):
    corpus = corpora.write_jsonl(tmp_path / "a.jsonl", [{"q": "the river", "text": "an old mill"}])
    summary = score(corpus, output=tmp_path / "run", prompt_field="q", prefix_token="</s>", no_text=True)
    ((ids, nll),) = tokens_by_document(Run(tmp_path / "run"))
    count, tokenizer = summary.total.tokens, AutoTokenizer.from_pretrained(tiny_model)
    assert (tokenizer.decode(ids[:-count]), summary.total.bytes, summary.total.words) == ("the river\n\n", 11, 3)
    expected = forward(AutoModelForCausalLM.from_pretrained(tiny_model), [tokenizer.eos_token_id, *ids])
    np.testing.assert_allclose(nll, [np.nan] * (len(ids) - count) + [*expected[-count:]], atol=1e-3, rtol=0)


def test_mistakes_are_named_at_launch(command, corpus, chats_file, chat_models, tmp_path):
    for arguments, message in [
        ((chats_file, "--text-field=messages"), "has no chat template"),
        ((chats_file, "--text-field=messages", "--dry-run"), "has no chat template"),
        ((corpus, "--chat"), "has no chat template"),
        ((corpus, "--prompt-field=question"), "--prompt-field question: no record has that field"),
        ((corpus, "--prefix-token=<none>"), "--prefix-token '<none>'"),
    ]:
        code, _, errors = command(*arguments)
        assert (code, message in errors) == (2, True), errors
    assert not (tmp_path / "run").exists()

    by_hand = corpora.write_jsonl(tmp_path / "a.jsonl", [{"text": "<|go|>user\nNow?<|stop|><|go|>assistant\nNo."}])
    for path, warnings in ((corpus, 0), (by_hand, 1)):
        errors = command(path, f"--model={chat_models['chatml']}", "--dry-run")[2]
        assert errors.count("--prompt-field and --chat") == warnings


def test_a_dry_run_counts_the_markup(runs, chats_file, chat_models, tmp_path):
    estimate = pipeline.estimate(chats_file, chat_models["chatml"], output=tmp_path, text_field="messages")
    assert estimate.tokens == pytest.approx(len(runs["chatml"].tokens), rel=0.03)


def test_two_templates_are_paired(runs):
    comparison = pipeline.compare(runs["chatml"].location, runs["spaced"].location)
    assert (comparison.kind, comparison.texts.unchanged) == ("models", len(ROWS))
    assert comparison.total.a.bytes == comparison.total.b.bytes
    assert comparison.total.a.perplexity is None and any("template" in one for one in comparison.caveats)
    answers = {row["id"]: chats.answers(row["messages"]) for row in ROWS}
    for one in comparison.documents:
        assert any(one.passage.text in answer for answer in answers[one.document.id])
        assert one.document.excerpt.startswith(answers[one.document.id][0][:100])


def test_context_is_shown_apart(runs, cli, tmp_path):
    run, (question, answer, *_) = runs["spaced"].location, (one["content"] for one in ROWS[0]["messages"])
    first, *others = pipeline.show(run, "chat-0-0").pieces
    assert (first.text, first.nll) == (f"<s>[INST] {question} [/INST] ", None)
    assert "".join(piece.text for piece in others if piece.nll is not None).startswith(answer)
    assert f"[context: <s>[INST] {question} [/INST] ]so" in cli("show", run, "chat-0-0")[1]

    found, texts = (
        json.loads(cli("passages", run, "--json")[1]),
        dict(zip(*map(runs["spaced"].column, ("id", "text")), strict=True)),
    )
    assert found["high"]
    for one in found["high"] + found["low"]:
        assert one["text"] == texts[one["id"]].encode()[one["byte_start"] : one["byte_end"]].decode()

    pipeline.report(run, output=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert '<span class="context" title="context, not scored">' in page and "chat template" in page


def test_the_audit_looks_at_the_answers(score_chats, chats_file, runs, chat_models, tmp_path):
    def night(name, change):
        rows = chats.conversations(30, seed=1)
        for row in rows:
            row["messages"] = [*chats.turns("so " * 150, change(row["messages"][1]["content"]))]
        return corpora.write_jsonl(tmp_path / name / f"{name}.jsonl", rows)

    old, new = night("old", str), night("new", "<p>{}</p>".format)
    score_chats(old, output=tmp_path / "a")
    score_chats([old, new], output=tmp_path / "b", reuse=tmp_path / "a", baseline=tmp_path / "a")
    (finding,) = (one for one in pipeline.read_audit(tmp_path / "b").findings if one.files)
    assert (finding.files, finding.kind) == (["new.jsonl"], "markup")
    assert all(one.excerpt.startswith("<p>so") for one in finding.examples)
    with pytest.raises(UsageError, match="template"):
        pipeline.audit(runs["chatml"].location, baseline=runs["spaced"].location)


def test_a_selection_marks_the_scored_text_or_copies_the_records(runs, tmp_path):
    def selected(name, **options):
        pipeline.select(runs["chatml"].location, output=tmp_path / name, min_bpb=0, **options)
        return [json.loads(line) for path in sorted((tmp_path / name).glob("*.jsonl")) for line in path.open()]

    for row, given in zip(selected("texts"), ROWS, strict=True):
        spans = [row["text"].encode()[span["byte_start"] : span["byte_end"]] for span in row["scored_spans"]]
        assert [span.decode() for span in spans] == chats.answers(given["messages"])
    assert selected("records", original=True) == ROWS
    assert selected("none", percentiles=(0, 1)) == []


def test_the_text_scorer_gives_the_jobs_scores(runs, chat_models):
    with pipeline.TextScorer(chat_models["chatml"], device="cpu") as scorer:
        result, one = scorer.score([row["messages"] for row in ROWS]), scorer.score(ROWS[0]["messages"])
    np.testing.assert_allclose(result.tokens["nll"].to_numpy(), runs["chatml"].tokens["nll"].to_numpy(), atol=1e-4)
    assert ["".join(one.tokens["token"].to_pylist())] == runs["chatml"].column("text")[:1]
    assert 'class="context"' in one.to_html()
