"""Check what was read, and commit the list of parts that the run will have."""

from dataclasses import replace

from ..schemas.errors import UsageError
from ..schemas.manifest import Manifest, PartRecord
from .carry import carried_profile
from .job import CarriedPart, Job, Plan, Staged
from .store.checksums import seal
from .store.launch import PLANNED, READING, STAGE
from .store.progress import announce_total
from .store.run_folder import PLAN
from .store.work import load_earlier_scores

HOW_TO_SHRINK = "Use another --output, or replace the run with --overwrite. With either, --reuse {} keeps its scores"


def commit_plan(staged: Staged, job: Job) -> Plan:
    """This changes nothing of an earlier run. If the launch is interrupted, the plan tells the next what is done."""
    launch = job.launch
    if launch.is_finished():  # Staging again would now find other parts to carry, since the replaced ones are gone.
        return Plan([], [], [])
    earlier = load_earlier_scores(launch)
    tasks = sorted(staged.tasks, key=lambda task: task.name)
    carried = sorted(staged.carried, key=lambda part: (part.name, part.kept_sources))
    parts = {part.new_name(job): _planned(part) for part in carried}
    parts |= {name: record for task in tasks for name, record in task.parts.items()}
    manifest = Manifest(
        parts=parts,
        files=staged.files,
        next_file_number=earlier.next_file_number,
        metadata=job.metadata,
        replaced_parts=earlier.replaced_parts,
        held=earlier.held,
    )

    tally = staged.tally.with_files_of(manifest)
    tally.fields.wanted = {
        name for name in job.reading.fields() if any(name not in file.absent_fields for file in staged.files.values())
    }
    tally.check(job.reading)
    if tally.documents < earlier.held.documents / 2 and not job.overwrite:
        raise UsageError(
            f"{launch.run} has scores for {earlier.held.documents:,} documents, and this input would leave it with "
            f"{tally.documents:,}. Its scores are as they were. {HOW_TO_SHRINK.format(launch.run)}"
        )

    if launch.get_work(STAGE) == READING:  # a runner may repeat this step after scoring has begun
        launch.publish(PLAN, seal(manifest.to_json()))
        announce_total(launch, sum(task.tokens for task in tasks))
        launch.put_work(STAGE, PLANNED)
    # A part that is carried whole holds only files that were not read, so it is not searched.
    unchanged = {part.name for part in carried if part.is_whole}
    searched = [part for part in earlier.parts if tasks and part.name not in unchanged]
    rejections_left = round(job.reading.max_rejected * tally.records) - tally.reasons.total()
    tasks = [replace(task, rejections_left=rejections_left) for task in tasks]
    return Plan(tasks, carried, searched, carried_profile(carried, job))


def _planned(part: CarriedPart) -> PartRecord:
    if part.is_whole:
        return part.record
    rejections = [one for one in part.record.rejections if one.source in part.kept_sources]
    return PartRecord(
        documents=sum(part.record.sources[source] for source in part.kept_sources),
        rejected=sum(one.records for one in rejections),
        sources={source: part.record.sources[source] for source in part.kept_sources},
        rejections=rejections,
    )
