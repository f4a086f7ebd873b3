"""The layout of a run in storage, and how to read it."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
from pydantic import ValidationError

from ...schemas.audit import Audit
from ...schemas.errors import RunError, UsageError, first_line
from ...schemas.manifest import Manifest, PartRecord
from ...schemas.model import ModelFacts
from ...schemas.option_types import PathOrUrl
from ...schemas.summary import FORMAT_VERSION, Settings, Summary
from ...schemas.tables import SCHEMAS
from ..parquet import read_rows
from ..profile import Profile
from .checksums import has_checksum, is_sealed
from .storage import Folder, MissingFileError, in_parallel
from .urls import absolute, is_local

SUMMARY = "summary.json"
AUDIT = "audit.json"
REPORT = "report.html"
AUDIT_REFERENCE = "_reference"
AUDIT_FILES = (AUDIT, REPORT, AUDIT_REFERENCE)
MANIFEST = "_manifest.json"
PLAN = "_plan.json"
PROFILE = "_profile"
LAUNCH = "_launch"
WORK = "_work"
FORMAT_1_SETTINGS = "_settings.json"

PROFILES = "_profiles"
PART_FOLDERS = {"tokens": "parquet", "documents": "parquet", "rejected": "parquet", PROFILES: "profile"}
"""The folders of a part's files, with their endings. The profile is written last, and marks the part as whole."""

PART_NAME = re.compile(r"[0-9a-f]{16}-[0-9a-f]{32}")
"""The fingerprint of the settings that the part was scored with, and a name of its own."""

EMPTY_REJECTED = f"rejected/{0:016}-{0:032}.parquet"
"""In a run without bad records, this gives a glob over the folder its schema."""


class DamagedRunError(RunError):
    """A file of a run is missing or altered. The store itself works."""


class RunFolder(Folder):
    """A run, for reading."""

    @property
    def is_local(self) -> bool:
        return is_local(self.url)

    def map[Item, Result](self, request: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Make a request for each item: all at once to a remote store, and in turn to a disk, where that is faster."""
        return list(map(request, items)) if self.is_local else in_parallel(request, items)

    def summary(self) -> Summary | None:
        return self._read_settings(SUMMARY, Summary)

    def settings(self) -> list[Settings]:
        """Those of a whole run. An unfinished one can have two: its plan's, and those of the launch before."""
        with suppress(DamagedRunError):
            if summary := self.summary():
                return [summary]
        manifests = (self.read_manifest(name) for name in (PLAN, MANIFEST))
        found: list[Settings | None] = [manifest.metadata for manifest in manifests if manifest]
        with suppress(DamagedRunError):
            found.append(self._read_settings(FORMAT_1_SETTINGS, Settings))
        return [settings for settings in found if settings]

    def model_facts(self) -> list[ModelFacts]:
        """From the manifest and the plan, which have checksums. The summary has none."""
        manifests = (self.read_manifest(name) for name in (MANIFEST, PLAN))
        found = (manifest.metadata.model.facts for manifest in manifests if manifest and manifest.metadata)
        return [facts for facts in found if facts]

    def read_manifest(self, name: str) -> Manifest | None:
        """The manifest or the plan, or None if it is missing or damaged."""
        content = self.read(name)
        with suppress(ValueError):
            manifest = Manifest.from_json(content or b"")
            if is_sealed(content or b""):
                return manifest
            if manifest.metadata is None:  # format 1 has no checksums
                return Manifest(parts=manifest.parts)
        return None

    def manifest(self) -> Manifest:
        """That of a whole run."""
        manifest, summary = self.read_manifest(MANIFEST), read_summary(self.url)
        if not manifest or (len(manifest.parts), manifest.documents) != (summary.work.parts, summary.total.documents):
            raise self.damaged(MANIFEST, "it is missing, altered or out of date")
        return manifest

    def parts(self, folder: str = "documents") -> set[str]:
        """The parts that have a file in this folder."""
        names = (name.rpartition(".") for name in self.names(folder))
        return {name for name, _, ending in names if ending == PART_FOLDERS[folder] and PART_NAME.fullmatch(name)}

    def part_files(self) -> set[str]:
        return {part_file(folder, part) for folder in PART_FOLDERS for part in self.parts(folder)}

    def read_part(self, table: str, part: str, columns: Sequence[str] | None = None, filters: Any = None) -> pa.Table:
        """Rows of a part's table, checked against their pages' checksums. `filters` may name only `columns`."""
        name = part_file(table, part)
        with suppress(MissingFileError), self.open(name) as file:
            try:
                rows = read_rows(file, columns, filters)
                # The footer has no checksum of its own.
                if not rows.schema.equals(pa.schema(map(SCHEMAS[table].field, columns or SCHEMAS[table].names))):
                    raise ValueError("it has other columns than it should")
                return rows
            except (OSError, ValueError, pa.ArrowException) as error:
                raise self.damaged(name, first_line(error)) from None
        raise self.damaged(name, "it is missing")

    def part_profile(self, part: str) -> Profile:
        if stored := split_profile_file(self.read(part_file(PROFILES, part)) or b""):
            return Profile.from_bytes(stored[1])
        return Profile.of(self.read_part("documents", part), self.read_part("tokens", part), part)

    def profile(self) -> Profile:
        """That of a whole run. Format 1 stores none, so there it is derived from the rows."""
        manifest = self.manifest()
        if stored := self.stored_profile(manifest):
            return stored
        merged = Profile()
        for part in sorted(manifest.parts):
            merged.add(self.part_profile(part))
        return merged

    def stored_profile(self, manifest: Manifest) -> Profile | None:
        """The merged profile of the manifest's parts, if it is there and undamaged."""
        content = self.read(PROFILE)
        return Profile.from_bytes(content) if content and has_checksum(content, manifest.profile_checksum) else None

    def damaged(self, name: str, problem: str) -> DamagedRunError:
        return DamagedRunError(f"{self}/{name} is damaged: {problem}; run its score command again to repair it")

    def _read_settings[Stored: Settings](self, name: str, kind: type[Stored]) -> Stored | None:
        content = self.read(name)
        if content is None:
            return None
        try:
            version = json.loads(content)["format_version"]
            if version > FORMAT_VERSION:
                raise UsageError(f"{self} has format version {version}; upgrade corpusppl to open it")
            return kind.model_validate_json(content)
        except ValueError, KeyError, TypeError:
            raise self.damaged(name, "it cannot be parsed") from None


def read_summary(run: PathOrUrl) -> Summary:
    """The summary of a whole run, from its path or URL."""
    folder = RunFolder(absolute(str(run)))
    summary = folder.summary()
    if summary is None and not folder.names():
        raise UsageError(f"{folder} is not a whole run: the folder is missing or empty")
    if summary is None:
        raise UsageError(f"{folder} is not a whole run: it has no {SUMMARY}")
    return summary


def read_audit(run: PathOrUrl) -> Audit:
    folder = RunFolder(absolute(str(run)))
    try:
        return Audit.model_validate_json(folder.read(AUDIT) or b"")
    except ValidationError:
        raise UsageError(f"{folder} has no readable {AUDIT}; score it with --audit") from None


def part_file(folder: str, part: str) -> str:
    return f"{folder}/{part}.{PART_FOLDERS[folder]}"


def part_files_of(manifest: Manifest) -> set[str]:
    files = {part_file(folder, name) for name, part in manifest.parts.items() for folder in part.checksums}
    return files if any(part.rejected for part in manifest.parts.values()) else files | {EMPTY_REJECTED}


def split_profile_file(content: bytes) -> tuple[PartRecord, bytes] | None:
    """The first line is the part's record. Its checksums cover the tables and the rest of this file."""
    line, _, profile = content.partition(b"\n")
    record = PartRecord.from_json(line) if is_sealed(line) else None
    return (record, profile) if record and has_checksum(profile, record.checksums.pop(PROFILES)) else None
