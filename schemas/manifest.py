"""`_manifest.json` and `_plan.json`: which parts a run has, and which input files they came from."""

from typing import NamedTuple, Self

import msgspec

from .summary import RunMetadata


class _StoredAsJson(msgspec.Struct):
    """A manifest has a record for every file and part, and msgspec handles those many times as fast as pydantic."""

    def to_json(self) -> bytes:
        return msgspec.json.encode(self, enc_hook=lambda metadata: metadata.model_dump(mode="json"))

    @classmethod
    def from_json(cls, content: bytes) -> Self:
        """Raises ValueError if it is something else."""
        return msgspec.json.decode(content, type=cls, dec_hook=lambda _, fields: RunMetadata.model_validate(fields))


class FileRecord(NamedTuple):
    number: int
    """The upper half of its documents' `doc_key`."""
    checksum: str
    records: int
    """All of them, also those that were rejected or that a sample left out."""
    absent_fields: tuple[str, ...] = ()
    """Those of the fields named in the options that none of its records has."""


class Rejections(NamedTuple):
    """The records of one file that a part rejected for one reason."""

    source: str
    reason: str
    records: int
    first_record: int


class Holdings(NamedTuple):
    """How many documents have scores in a run's folder, and what share of their input they are."""

    documents: int = 0
    sample: float = 0.0


class PartRecord(_StoredAsJson):
    """Format 1 recorded only the two counts."""

    documents: int
    rejected: int
    sources: dict[str, int] = msgspec.field(default_factory=dict)
    """The input files that it has rows from, each with its number of documents here."""
    rejections: list[Rejections] = msgspec.field(default_factory=list)
    scoring_paths: list[str] = msgspec.field(default_factory=list)
    tokens_computed: int = 0
    """By the launch that wrote it."""
    unscored_tokens: int = 0
    checksums: dict[str, str] = msgspec.field(default_factory=dict)
    """Of each of its files, by folder. A plan has none for a part that is yet to be written."""


class Manifest(_StoredAsJson):
    """A plan lists what a launch is going to write, and a manifest what it wrote. Format 1 recorded only `parts`."""

    parts: dict[str, PartRecord]
    files: dict[str, FileRecord] = msgspec.field(default_factory=dict)
    next_file_number: int = 0
    metadata: RunMetadata | None = None
    profile_checksum: str | None = None
    replaced_parts: list[str] | None = None
    """In the plan of a launch with `--overwrite`: the parts from before it, whose scores are not to be reused."""
    held: Holdings | None = None
    """In a plan: what the folder held before the launch, which the plan that it replaces can no longer tell."""

    @property
    def documents(self) -> int:
        return sum(part.documents for part in self.parts.values())
