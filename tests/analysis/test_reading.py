"""What the commands read of a run, and that they check it."""

import pytest

from corpusppl.pipeline import compare, passages, report, select
from corpusppl.schemas.errors import RunError
from corpusppl.transforms.analysis.stored_run import StoredRun
from corpusppl.transforms.store.run_folder import RunFolder
from tests.support.generated import publish, scored_rows, scored_tables, write_run
from tests.support.runs import with_damaged_scores


@pytest.fixture
def reads(monkeypatch):
    """The table and the part of each read of rows."""
    calls, read_part = [], RunFolder.read_part

    def recorded(folder, table, part, *arguments, **options):
        calls.append((table, part))
        return read_part(folder, table, part, *arguments, **options)

    monkeypatch.setattr(RunFolder, "read_part", recorded)
    return calls


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """Each has 200 parts, of which they share 198. The third holds the second's rows in parts of its own."""
    folder, parts = tmp_path_factory.mktemp("nights"), list(scored_tables(scored_rows(1010, 0), part_size=5))
    first = StoredRun(publish(folder / "first", parts[:200]))
    second = publish(folder / "second", parts[200:], carried=(first, first.parts[2:]))
    return folder / "first", second, publish(folder / "third", parts[2:])


def test_a_report_reads_only_the_parts_that_it_quotes(nights, reads, tmp_path):
    report(nights[1], output=tmp_path / "report.html")
    assert 0 < len({part for _, part in reads}) <= 22  # ten tokens, and four lists of three


def test_a_comparison_reads_a_shared_part_once_and_gives_the_same(nights, reads, monkeypatch):
    samples = "corpusppl.transforms.analysis.compare.token_samples"
    monkeypatch.setattr(f"{samples}.TOKENS_THAT_A_REQUEST_COSTS", 1 << 22)  # as if the parts were large
    shared = compare(*nights[:2])
    assert sum(table == "tokens" for table, _ in reads) <= 20 + 2 * 8
    assert 202 <= sum(table == "documents" for table, _ in reads) <= 202 + 30
    apart = compare(nights[0], nights[2])
    assert shared.texts == apart.texts
    assert shared.total.ci95 == pytest.approx(apart.total.ci95)
    assert [one.document for one in shared.documents] == [one.document for one in apart.documents]


def test_a_flipped_bit_in_a_score_is_noticed(tmp_path):
    rows = [{"text": " word" * 200, "bpb": [1] * 100 + [3] * 100}]
    for table, command in (
        ("documents", lambda run: compare(run, run)),
        ("documents", lambda run: select(run, output=tmp_path / "out", min_bpb=0)),
        ("tokens", passages),
    ):
        (path,) = (write_run(tmp_path / "run", rows) / table).iterdir()
        path.write_bytes(with_damaged_scores(path.read_bytes()))
        with pytest.raises(RunError, match=f"{path.name} is damaged.*(?i:checksum)"):
            command(tmp_path / "run")
