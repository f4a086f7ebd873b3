"""Carry the parts of unchanged input files over from an earlier run, without reading those files again."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ..schemas.manifest import PartRecord
from .job import CarriedBatch, CarriedPart, EarlierFiles, Job, Outcome, Plan, Staged
from .profile import Profile
from .read.documents import Rejected
from .read.files import InputFile
from .score import published_outcome
from .store.parts import build_part, is_intact, read_published, report_damage
from .store.run_folder import MANIFEST, PART_FOLDERS, PROFILES, part_file
from .store.turns import taking_turns

PARTS_CARRIED_TOGETHER = 256
# One worker reads the profiles of the parts that leave. Beyond this many, all workers read those of the others.
MOST_PARTS_SUBTRACTED = 8192


def find_carried(files: list[InputFile], checksums: dict[str, str], earlier: EarlierFiles, job: Job) -> Staged:
    """The files that are as they were then, and whose parts are all there and undamaged."""
    run, verified = job.earlier_run(earlier.is_own), set(earlier.verified)
    unchanged = {
        file.source: then
        for file in files
        if (then := earlier.files.get(file.source))
        and (then.number, then.checksum) == (file.number, checksums[file.source])
    }

    def checked(name: str) -> PartRecord | None:
        record = earlier.parts[name]
        if name in verified:
            return record
        if not record.checksums:  # it was written after the plan, if at all
            if not (published := read_published(run, name)):
                return None
            record = published[0]
        return record if is_intact(run, name, record) else None

    names = [name for name, part in earlier.parts.items() if not unchanged.keys().isdisjoint(part.sources)]
    records, found = dict(zip(names, run.map(checked, names), strict=True)), Staged()
    for name in (name for name, record in records.items() if record is None):
        for source in earlier.parts[name].sources:
            unchanged.pop(source, None)
        if earlier.is_finished:
            report_damage(job.launch, run, name)

    for name, record in records.items():
        if record and (kept := [source for source in record.sources if source in unchanged]):
            found.carried.append(CarriedPart(name, earlier.is_own, record, kept))
    found.files = unchanged
    return found


def carried_profile(carried: list[CarriedPart], job: Job) -> Profile | None:
    """The profile of the parts that are carried whole: the earlier run's, less that of its other parts.

    This costs what has changed. None where it cannot be had so, as after an interrupted launch.
    """
    whole = [part for part in carried if part.is_whole]
    if not whole:
        return None
    run = job.earlier_run(whole[0].is_own)
    manifest = run.read_manifest(MANIFEST)
    if manifest is None or any(manifest.parts.get(part.name) != part.record for part in whole):
        return None
    leaving = sorted(manifest.parts.keys() - {part.name for part in whole})
    if len(leaving) > min(len(whole), MOST_PARTS_SUBTRACTED) or not (profile := run.stored_profile(manifest)):
        return None
    gone = Profile()
    for start in range(0, len(leaving), PARTS_CARRIED_TOGETHER):
        names = leaving[start : start + PARTS_CARRIED_TOGETHER]
        for name, published in zip(names, run.map(partial(read_published, run), names), strict=True):
            if published is None or published[0] != manifest.parts[name]:
                return None
            gone.add(Profile.from_bytes(published[1]))
    return profile.without(gone, leaving)


def carried_batches(plan: Plan) -> Iterator[CarriedBatch]:
    """There is always one, so that the steps after the combine run even when a repeated plan is empty."""
    profile = plan.carried_profile
    for start in range(0, len(plan.carried) or 1, PARTS_CARRIED_TOGETHER):
        yield CarriedBatch(plan.carried[start : start + PARTS_CARRIED_TOGETHER], profile)
        profile = profile and Profile()  # the first batch has brought it all


def carry_parts(batch: CarriedBatch, job: Job) -> Outcome:
    """Link or copy these parts into the run, unless they are in it, and merge their profiles."""
    launch, outcome = job.launch, Outcome()
    whole = [part for part in batch.parts if part.is_whole]
    copied = [part for part in whole if not part.is_own]
    trimmed = [part for part in batch.parts if not part.is_whole]

    def copy(part: CarriedPart) -> None:
        for folder in filter(part.record.checksums.__contains__, PART_FOLDERS):
            launch.run.copy_from(job.earlier_run(part.is_own), part_file(folder, part.name), scratch=launch.work)

    def read_profile(part: CarriedPart) -> Profile:
        run = job.earlier_run(part.is_own)
        if published := read_published(run, part.name):
            return Profile.from_bytes(published[1])
        raise run.damaged(part_file(PROFILES, part.name), "it has changed since the launch began")

    if copied or trimmed:
        files = [part_file(folder, part.new_name(job)) for part in copied + trimmed for folder in part.record.checksums]
        with launch.adding_parts(files):
            with taking_turns():
                launch.run.map(copy, copied)
            for part in trimmed:
                outcome.add(published_outcome(launch.run, part.new_name(job)) or _trim(part, job))
    outcome.add(Outcome(parts={part.name: part.record for part in whole}, parts_carried=len(whole)))
    for one in [batch.profile] if batch.profile else launch.run.map(read_profile, whole):
        outcome.profile.add(one)
    return outcome


def _trim(part: CarriedPart, job: Job) -> Outcome:
    """Write the rows of the part's unchanged files as a new part."""
    run, kept = job.earlier_run(part.is_own), pa.array(part.kept_sources)

    def kept_rows(table: str, column: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
        rows = run.read_part(table, part.name)
        return rows.filter(pc.is_in(rows[column], values))

    documents = kept_rows("documents", "source", kept)
    tokens = kept_rows("tokens", "doc_key", documents["doc_key"])
    rejected = kept_rows("rejected", "source", kept).to_pylist() if part.record.rejected else []
    rows = documents, tokens, [Rejected(**row) for row in rejected]
    built = build_part(job.launch.run, part.new_name(job), *rows, part.record.scoring_paths)
    job.launch.write_part(built.files)
    return Outcome(built.profile, {part.new_name(job): built.record})
