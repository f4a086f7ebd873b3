import shlex
from datetime import date

from corpusppl.pipeline import read_summary
from corpusppl.pipeline.cli import main
from corpusppl.pipeline.launch import dates
from tests.support import corpora


def test_the_crontab_through_first_failed_missed_and_backfilled_nights(
    tiny_model, no_page, tmp_path, monkeypatch, capsys
):
    line = (corpora.ROOT / "deploy/crontab").read_text().splitlines()[-1]
    line = line.replace("s3://", f"{tmp_path}/").replace("openai-community/gpt2", str(tiny_model))
    rows = corpora.records(20)

    def night(day, documents, *flags):
        monkeypatch.setattr(dates, "today", lambda: date(2027, 1, 9 if flags else day))
        folder = corpora.write_jsonl(tmp_path / f"corpus/2027-01-0{day}/a.jsonl", documents).parent
        (folder / "_SUCCESS").touch()
        if main([*shlex.split(line)[6:], *flags]) == 1:
            return None
        assert f"scores/2027-01-0{day}" in capsys.readouterr().out
        return read_summary(tmp_path / f"scores/2027-01-0{day}").work

    first = night(3, rows[:10])
    assert first.tokens_reused == 0
    assert night(4, [{"text": None}]) is None
    assert night(6, rows).tokens_reused == first.tokens_computed
    assert night(7, rows).tokens_computed == 0
    assert night(1, rows[:10], "--date=2027-01-01").tokens_computed == 0


def test_a_date_takes_a_format_and_other_braces_stay():
    assert dates.fill("a/{date:%Y/%m}/{date}/{x}", date(2027, 1, 2)) == "a/2027/01/2027-01-02/{x}"
