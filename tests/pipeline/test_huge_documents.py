import threading

from corpusppl.transforms import score as scoring
from corpusppl.transforms import stage
from tests.support import corpora
from tests.support.runs import Run, assert_equal_runs


def test_huge_documents_take_turns_and_give_the_same_run(score, corpus, plain_run, tmp_path, monkeypatch):
    monkeypatch.setattr(stage, "HUGE_DOCUMENT_BYTES", 0)
    monkeypatch.setattr(scoring, "HUGE_DOCUMENT_TOKENS", 0)
    only_one, was_alone, score_task = threading.Lock(), [], scoring._score_task

    def watched(*arguments):
        was_alone.append(not only_one.locked())
        with only_one:
            return score_task(*arguments)

    monkeypatch.setattr(scoring, "_score_task", watched)
    score(corpus, output=tmp_path, group_by="lang", part_bytes=1500)
    assert len(was_alone) > 3 and all(was_alone)
    assert_equal_runs(Run(tmp_path), plain_run)


def test_huge_documents_of_several_files_are_staged_one_at_a_time(score, tmp_path, monkeypatch):
    monkeypatch.setattr(stage, "HUGE_DOCUMENT_BYTES", 0)
    monkeypatch.setattr("corpusppl.pipeline.launch.earlier.MAX_SHARD_FILES", 1)
    only_one, was_alone, stage_task = threading.Lock(), [], stage._stage_task

    def watched(*arguments):
        was_alone.append(not only_one.locked())
        with only_one:
            return stage_task(*arguments)

    monkeypatch.setattr(stage, "_stage_task", watched)
    for number in range(6):
        corpora.write_jsonl(tmp_path / f"in/{number}.jsonl", corpora.records(2, number))
    assert score(tmp_path / "in", output=tmp_path / "run").total.documents == 12
    assert was_alone == [True] * 6
