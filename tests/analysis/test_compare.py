import json
import math

import numpy as np
import pytest
from scipy import stats

from corpusppl.pipeline import compare, read_summary
from corpusppl.schemas.errors import UsageError
from tests.support import corpora, models
from tests.support.generated import scored_rows, write_run
from tests.support.runs import Run


def flat(lang, bpb, count, word="word"):
    return [{"lang": lang, "bpb": bpb, "text": f"{lang}{number:03} {word}"} for number in range(count)]


@pytest.fixture(scope="module")
def other_model(tmp_path_factory):
    return models.save(tmp_path_factory.mktemp("other"), models.build("llama"), models.byte_fallback_tokenizer())


def test_a_shift_splits_into_mix_and_change_within_groups(tmp_path):
    a = write_run(tmp_path / "a", flat("en", 1, 75) + flat("de", 2, 25))
    mixed = compare(a, write_run(tmp_path / "b", flat("en", 1, 25) + flat("de", 2, 75)))
    assert (mixed.kind, mixed.total.difference) == ("corpora", pytest.approx(0.5))
    assert (mixed.fields["lang"].mix, mixed.fields["lang"].within) == pytest.approx((0.5, 0), abs=1e-6)
    assert dict(mixed.texts) == {"unchanged": 50, "added": 50, "removed": 50}
    assert (mixed.percentiles[50], mixed.percentiles[1]) == (pytest.approx((1, 2)), pytest.approx((1, 1)))

    rows = flat("en", 1, 50) + flat("de", 3, 25, "wort") + flat("fr", 4, 25)
    both = compare(a, write_run(tmp_path / "c", rows))
    field = both.fields["lang"]
    assert [field.within, field.groups["de"].within] == pytest.approx([0.25, 0.25])
    assert field.mix + field.within == pytest.approx(both.total.difference) == pytest.approx(1)
    assert field.groups["fr"].difference is None
    # The word has 5 of each text's 10 bytes. It comes 25 times at 3 bits a byte, where A's rate is 1.25.
    wort = next(one for one in both.token_types if one.text == " wort")
    assert (wort.count_a, wort.count_b, wort.contribution) == (0, 25, pytest.approx(25 * 5 * 1.75 / 1000, rel=1e-3))
    assert both.documents[0].document.groups == {"lang": "fr"}


def test_unchanged_texts_contribute_nothing(tmp_path):
    rows = flat("en", 1, 50) + flat("de", 9, 5)
    scored_again = [row | {"bpb": row["bpb"] + 1e-5 * (-1) ** number} for number, row in enumerate(rows)]
    result = compare(write_run(tmp_path / "a", rows), write_run(tmp_path / "b", scored_again + flat("fr", 3, 4, "mot")))
    assert [one.document.groups["lang"] for one in result.documents] == ["fr"] * 4
    for listed in (result.documents, result.token_types):
        assert sum(one.contribution for one in listed) == pytest.approx(result.total.difference, rel=1e-3)


def test_a_token_is_not_listed_for_being_common(tmp_path):
    rows = [row | {"bpb": [2, 0.1]} for row in flat("en", 0, 60, "the")]
    result = compare(write_run(tmp_path / "a", rows[:50]), write_run(tmp_path / "b", rows))
    assert {one.text for one in result.token_types} == {f"en{number:03}" for number in range(50, 60)}


def test_one_runs_groups_stand_beside_all_of_the_other(cli, tmp_path):
    a, b = (
        write_run(tmp_path / "a", scored_rows(50, 0), ()),
        write_run(tmp_path / "b", flat("de", 2, 9) + flat("fr", 3, 1)),
    )
    (low, high), groups = read_summary(a).total.bits_per_byte_ci95, compare(a, b).fields["lang"].groups
    assert (groups["de"].ci95, groups["fr"].ci95) == (pytest.approx((2 - high, 2 - low), rel=1e-3), None)
    assert compare(b, a).fields["lang"].groups["de"].difference == -groups["de"].difference
    assert cli("compare", a, b)[0] == cli("report", b, "--baseline", a, "--output", tmp_path / "a.html")[0] == 0


def test_a_win_by_dropping_bytes_is_shown_up(cli, tmp_path):
    rows = flat("en", 1, 50)
    a = write_run(tmp_path / "a", rows)
    model = read_summary(a).model.model_copy(update={"tokenizer_fingerprint": "other"})
    worse = [row | {"bpb": 1.05} for row in rows[:40]] + [row | {"bpb": 0.2, "lossy": True} for row in rows[40:]]
    result = compare(a, write_run(tmp_path / "b", worse, model=model))
    assert (result.total.difference, result.without_lossy.difference) == pytest.approx((-0.12, 0.05), rel=1e-4)
    assert all(one.contribution > 0 for one in result.documents)
    assert "On the 40 texts that are not lossy: A predicts" in cli("compare", a, tmp_path / "b")[1]


def test_the_interval_is_welchs_for_other_texts_and_vanishes_for_the_same(tmp_path):
    chance = np.random.default_rng(0)
    rates = chance.normal(1, 0.1, 40), chance.normal(1.1, 0.2, 40)
    a, b = (
        write_run(
            tmp_path / word, [row | {"bpb": rate} for row, rate in zip(flat("en", 0, 40, word), values, strict=True)]
        )
        for word, values in zip("ab", rates, strict=True)
    )
    margin = stats.t.ppf(0.975, 39) * math.hypot(*map(stats.sem, rates))
    centre = rates[1].mean() - rates[0].mean()
    assert compare(a, b).total.ci95 == pytest.approx((centre - margin, centre + margin), rel=1e-5)
    assert compare(a, a).total.ci95 == pytest.approx((0, 0), abs=1e-12)


def test_two_models_pair_each_distinct_text_once(tmp_path):
    rows = [row | {"bpb": 1 + number % 7} for number, row in enumerate(flat("en", 0, 30))]
    gains = np.random.default_rng(0).normal(-0.1, 0.01, 30)
    a = write_run(tmp_path / "a", rows + rows[:1] * 50)
    model = read_summary(a).model.model_copy(update={"weights_fingerprint": "other"})
    better = [row | {"bpb": row["bpb"] + gain} for row, gain in zip(rows, gains, strict=True)]
    result = compare(a, write_run(tmp_path / "b", better[::-1], model=model))
    assert (result.kind, result.total.a.documents) == ("models", 30)
    assert result.total.ci95 == pytest.approx(tuple(stats.ttest_1samp(gains, 0).confidence_interval()), rel=1e-4)
    assert result.total.a.perplexity > result.total.b.perplexity

    sample = compare(a, write_run(tmp_path / "c", better[:10], model=model, sample=0.3))
    assert sample.total.difference == pytest.approx(gains[:10].mean(), rel=1e-4)
    assert "sample differs" in sample.caveats[0]
    with pytest.raises(UsageError, match="both the model and the text differ"):
        compare(a, write_run(tmp_path / "d", better[:20] + scored_rows(5, 0), model=model))


@pytest.mark.parametrize("protocol", ["default", "hf-strided"])
def test_other_tokenizers_align_on_bytes(protocol, score, corpus, other_model, plain_run, cli, tmp_path):
    score(corpus, model=other_model, output=tmp_path, protocol=protocol, no_text=True)
    result, runs = compare(plain_run.location, tmp_path), (plain_run, Run(tmp_path))
    assert result.total.a.perplexity is result.total.b.perplexity is None
    assert "tokenizers differ" in result.caveats[0]
    assert ("protocol differs" in " ".join(result.caveats)) == (protocol != "default")
    assert set(result.fields["lang"].groups) == {"en", "de", "ja"}
    assert result.total.difference == pytest.approx(np.diff([run.summary["total"]["bits_per_byte"] for run in runs])[0])
    assert result.documents
    for one in result.documents:
        passage, key = one.passage, one.document.record
        assert plain_run.column("text")[key].encode()[passage.byte_start : passage.byte_end].decode() == passage.text
        for run, bits in zip(runs, (passage.bits_a, passage.bits_b), strict=True):
            tokens = [row for row in run.tokens.to_pylist() if row["doc_key"] == key]
            inside = [
                row for row in tokens if passage.byte_start <= row["byte_start"] and row["byte_end"] <= passage.byte_end
            ]
            assert sum(row["byte_end"] - row["byte_start"] for row in inside) == passage.byte_end - passage.byte_start
            assert sum(row["nll"] for row in inside) / math.log(2) == pytest.approx(bits)
    code, table, _ = cli("compare", plain_run.location, tmp_path)
    assert (code, "wins" in table, "perplexity " in table) == (0, True, False)


def test_the_command_reads_runs_in_a_store(s3, score, corpus, plain_run, cli, tmp_path):
    other = corpora.write_jsonl(tmp_path / "other.jsonl", corpora.records(40, seed=1))
    run = f"{s3}/date=1 [x]"
    summary = score(other, output=run, group_by="lang", part_bytes=2000)
    code, printed, _ = cli("compare", plain_run.location, run, "--json")
    assert (code, json.loads(printed)["total"]["b"]["bits_per_byte"]) == (0, pytest.approx(summary.total.bits_per_byte))
    assert "rank no model" in cli("compare", plain_run.location, run)[1]
    assert cli("show", run, "doc-1-7")[0] == cli("report", run, "--output", f"{s3}/report.html")[0] == 0
    assert "40 selected" in cli("select", run, "--min-bpb=0", "--output", f"{s3}/picked")[1]


def test_a_missing_or_damaged_run_is_named(cli, tmp_path):
    a = write_run(tmp_path / "a", flat("en", 1, 5))
    assert cli("compare", a, tmp_path / "none")[::2] == (
        2,
        f"corpusppl: {tmp_path}/none is not a whole run: the folder is missing or empty\n",
    )
    assert cli("compare", a, a, "--jsn")[0] == 2
    (part,) = (a / "documents").iterdir()
    for damage in (lambda: part.write_bytes(part.read_bytes()[:-9]), part.unlink):
        damage()
        code, _, message = cli("compare", a, a)
        assert (code, message.count("\n"), str(part) in message) == (1, 1, True), message


def test_one_document_is_not_called_no_clear_difference(cli, tmp_path):
    runs = [write_run(tmp_path / str(count), scored_rows(count, count)) for count in (1, 20)]
    assert "needs at least two distinct texts" in cli("compare", *runs)[1]
