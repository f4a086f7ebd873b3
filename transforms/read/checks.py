"""What reading found, and whether that is good enough to score."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ...schemas.errors import RunError
from ...schemas.manifest import Manifest
from ...schemas.options import ReadOptions
from ..store.retries import OutageError
from ..totals import require_few_groups
from .documents import FieldsSeen

# A smaller file is judged only with the rest of the corpus.
RECORDS_TO_JUDGE_A_FILE = 100
FILES_NAMED = 10


@dataclass
class FileTally:
    source: str
    records: int = 0
    reasons: Counter[str] = field(default_factory=Counter)
    first_rejected: int | None = None

    def reject(self, record: int, reason: str, count: int = 1) -> None:
        self.reasons[reason] += count
        self.first_rejected = record if self.first_rejected is None else min(record, self.first_rejected)

    @property
    def share(self) -> float:
        return self.reasons.total() / self.records

    def __str__(self) -> str:
        counts = f"{self.reasons.total():,} of {self.records:,} records, first at record {self.first_rejected}"
        return f"{self.source} ({counts}): {_commonest(self.reasons)}"


@dataclass
class InputTally:
    """Its size does not grow with the corpus."""

    documents: int = 0
    records: int = 0
    reasons: Counter[str] = field(default_factory=Counter)
    worst_files: list[FileTally] = field(default_factory=list)
    broken_files: list[str] = field(default_factory=list)
    fields: FieldsSeen = field(default_factory=FieldsSeen)
    groups: dict[str, set[str]] = field(default_factory=dict)

    def add(self, other: InputTally) -> None:
        self.documents += other.documents
        self.records += other.records
        self.reasons += other.reasons
        self._keep_worst(other.worst_files)
        self.broken_files = sorted(self.broken_files + other.broken_files)[: FILES_NAMED + 1]
        self.fields.add(other.fields)
        for name, values in other.groups.items():
            self.add_groups(name, values)

    def add_file(self, tally: FileTally) -> None:
        self.records += tally.records
        if tally.reasons:
            self.reasons += tally.reasons
            self._keep_worst([tally])

    @contextmanager
    def noting_a_broken_file(self) -> Iterator[None]:
        """Carry on, so that one launch names every broken file."""
        try:
            yield
        except OutageError:
            raise
        except RunError as error:
            self.broken_files.append(str(error))

    def with_files_of(self, manifest: Manifest) -> InputTally:
        """This tally with the counts of a manifest's files and parts."""
        files: dict[str, FileTally] = {}
        for part in manifest.parts.values():
            for source, reason, count, first_record in part.rejections:
                file = files.setdefault(source, FileTally(source, manifest.files[source].records))
                file.reject(first_record, reason, count)
        clean = (file.records for source, file in manifest.files.items() if source not in files)
        tally = InputTally(manifest.documents, sum(clean))
        tally.add(self)
        for file in files.values():
            tally.add_file(file)
        return tally

    def add_groups(self, name: str, values: set[str]) -> None:
        self.groups.setdefault(name, set()).update(values)
        require_few_groups(name, len(self.groups[name]))

    def _keep_worst(self, tallies: list[FileTally]) -> None:
        def badness(tally: FileTally) -> tuple[float, str]:
            return -tally.share, tally.source

        ranked = sorted(self.worst_files + tallies, key=badness)
        judged = [tally for tally in ranked if tally.records >= RECORDS_TO_JUDGE_A_FILE]
        small = [tally for tally in ranked if tally.records < RECORDS_TO_JUDGE_A_FILE]
        self.worst_files = judged[:FILES_NAMED] + small[:FILES_NAMED]

    def check(self, options: ReadOptions) -> None:
        """Raise unless the input may be scored."""
        if self.broken_files:
            more = "\n  and more" if len(self.broken_files) > FILES_NAMED else ""
            advice = "\nNothing was scored. Repair what is named, or skip it with --exclude."
            raise RunError("\n  ".join(self.broken_files[:FILES_NAMED]) + more + advice)
        self.fields.require("--text-field", options.text_field)
        self.check_rejections(options)
        self.fields.require_labels(options)
        if not self.documents:
            raise RunError(f"the {'sample' if options.sample and self.records else 'input'} has no documents")

    def check_rejections(self, options: ReadOptions) -> None:
        limit, rejected = options.max_rejected, self.reasons.total()
        too_many_overall = self.records > 0 and rejected / self.records > limit
        files = [
            tally
            for tally in self.worst_files
            if too_many_overall or (tally.records >= RECORDS_TO_JUDGE_A_FILE and tally.share > limit)
        ]
        if files:
            scope = f"{rejected:,} of {self.records:,} records" if too_many_overall else "the records of some files"
            raise RunError(
                f"{scope} were rejected beyond the {limit * 100:g}% that --max-rejected allows: "
                f"{_commonest(self.reasons)}\n  " + "\n  ".join(map(str, files[:FILES_NAMED]))
            )


def _commonest(reasons: Counter[str]) -> str:
    ranked = sorted(reasons.items(), key=lambda item: (-item[1], item[0]))
    return "; ".join(f"{reason} ({count:,})" for reason, count in ranked[:3])
