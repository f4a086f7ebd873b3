"""The PTransforms of a scoring job. They only wire steps together, and shuffle descriptors and sums."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import apache_beam as beam
from apache_beam.metrics.metric import Metrics
from apache_beam.pvalue import PCollection

from . import reuse
from .carry import carried_batches, carry_parts
from .job import CarriedBatch, EarlierPart, Job, Outcome, Plan, Staged, Task
from .plan import commit_plan
from .score import score_task
from .stage import stage_shard
from .store.work import decode_shard, load_shards
from .summarize import summarize

# The first level of a merge takes this many neighbours in a numbered list.
MERGED_TOGETHER = 256

Item = TypeVar("Item")
Keyed = tuple[int, Item]
Dealt = tuple[int, Iterable[Item]]
"""An item's number in its list, and a group of that one item."""
TaskAndMatches = tuple[str, tuple[Iterable[tuple[int, Task]], Iterable[reuse.Scored]]]


class Merge(beam.CombineFn):
    """Combines values of a class that starts empty and has an in-place `add`."""

    def __init__(self, empty: Callable[[], Any]) -> None:
        self.empty = empty

    def create_accumulator(self) -> Any:
        return self.empty()

    def add_input(self, accumulator: Any, element: Any) -> Any:
        accumulator.add(element)
        return accumulator

    def merge_accumulators(self, accumulators: Iterable[Any]) -> Any:
        merged = self.empty()
        for accumulator in accumulators:
            merged.add(accumulator)
        return merged

    def extract_output(self, accumulator: Any) -> Any:
        return accumulator


@dataclass
class JobStep(beam.PTransform[Any, Any]):
    job: Job

    def __post_init__(self) -> None:
        super().__init__()


class Deal(beam.PTransform[Any, Any]):
    """Deal the items of a list out evenly among the workers. Reshuffle's random keys can leave one with nothing."""

    def __init__(self, items_of: Callable[[Any], Iterable[Any]]) -> None:
        super().__init__()
        self.items_of = items_of

    def expand(self, values: PCollection[Any]) -> PCollection[Dealt[Item]]:
        items_of = self.items_of
        return values | "Number" >> beam.FlatMap(lambda value: enumerate(items_of(value))) | beam.GroupByKey()


class MergeAll(beam.PTransform[Any, Any]):
    """Keyed values -> one value, in two levels, so that no worker takes a value from every bundle.

    Keys must follow from the data. With random ones, Spark's recomputing of a lost task could count a value twice.
    """

    def __init__(self, empty: Callable[[], Any]) -> None:
        super().__init__()
        self.empty = empty

    def expand(self, values: PCollection[Keyed[Item]]) -> PCollection[Item]:
        merged = values | "ByKey" >> beam.CombinePerKey(Merge(self.empty)) | beam.Map(lambda pair: (0, pair[1]))
        return merged | "All" >> beam.CombinePerKey(Merge(self.empty)) | beam.Values()


class Stage(JobStep):
    """Find the files that are unchanged. Read and tokenize the others."""

    def expand(self, pipeline: beam.Pipeline) -> PCollection[Staged]:
        launch = self.job.launch
        shards = pipeline | beam.Impulse() | Deal(lambda _: load_shards(launch))
        return shards | "ReadAndTokenize" >> beam.Map(_stage, self.job) | MergeAll(Staged)


class CommitPlan(JobStep):
    """If the input has passed its checks, record which parts the run will have."""

    def expand(self, staged: PCollection[Staged]) -> PCollection[Plan]:
        return staged | beam.Map(commit_plan, self.job)


class Carry(JobStep):
    """Bring the parts of unchanged files into the run."""

    def expand(self, plan: PCollection[Plan]) -> PCollection[Keyed[Outcome]]:
        return plan | Deal(carried_batches) | "CarryParts" >> beam.Map(_carry, self.job)


class FindReusable(JobStep):
    """Join on the texts' hashes. Gives each task of the plan with the earlier scores that it can take."""

    def expand(self, plan: PCollection[Plan]) -> PCollection[TaskAndMatches]:
        wanted = plan | "NewTasks" >> Deal(reuse.searched_tasks) | beam.FlatMap(_list_wanted, self.job)
        scored = plan | "EarlierParts" >> Deal(reuse.searched_parts) | beam.FlatMap(_list_scored, self.job)
        buckets = (wanted, scored) | "ByBucket" >> beam.CoGroupByKey()
        matches = buckets | "Match" >> beam.FlatMapTuple(lambda _bucket, sides: reuse.match_bucket(*sides))
        tasks = plan | "Tasks" >> beam.FlatMap(_numbered_tasks_by_name)
        return (tasks, matches) | "ByTask" >> beam.CoGroupByKey()


@dataclass
class Score(JobStep):
    """Score each task, and publish its parts."""

    hints: dict[str, Any]
    """Beam's resource hints for the one step that needs the model."""

    def expand(self, tasks: PCollection[TaskAndMatches]) -> PCollection[Keyed[Outcome]]:
        return tasks | "ScoreTask" >> beam.Map(_score, self.job).with_resource_hints(**self.hints)


class Summarize(JobStep):
    """Add up the outcomes, remove the parts that they replace, and write `summary.json`."""

    def expand(self, outcomes: PCollection[Keyed[Outcome]]) -> PCollection[None]:
        return outcomes | MergeAll(Outcome) | "Write" >> beam.Map(summarize, self.job)


def _stage(dealt: Dealt[bytes], job: Job) -> Keyed[Staged]:
    number, (shard,) = dealt
    return number // MERGED_TOGETHER, stage_shard(decode_shard(shard), job)


def _carry(dealt: Dealt[CarriedBatch], job: Job) -> Keyed[Outcome]:
    number, (batch,) = dealt
    return number // MERGED_TOGETHER, _counted(carry_parts(batch, job))


def _list_wanted(dealt: Dealt[tuple[Task, int]], job: Job) -> Iterator[Keyed[reuse.Wanted]]:
    _, ((task, buckets),) = dealt
    return reuse.list_wanted(task, buckets, job)


def _list_scored(dealt: Dealt[tuple[EarlierPart, int]], job: Job) -> Iterator[Keyed[reuse.Scored]]:
    _, ((part, buckets),) = dealt
    return reuse.list_scored(part, buckets, job)


def _numbered_tasks_by_name(plan: Plan) -> list[tuple[str, tuple[int, Task]]]:
    return [(task.name, (number, task)) for number, task in enumerate(plan.tasks)]


def _score(joined: TaskAndMatches, job: Job) -> Keyed[Outcome]:
    _, (((number, task),), matches) = joined
    return number // MERGED_TOGETHER, _counted(score_task(task, matches, job))


def _counted(outcome: Outcome) -> Outcome:
    total = outcome.profile.total
    counts = {
        "documents": total.documents,
        "tokens": total.tokens,
        "rejected": sum(part.rejected for part in outcome.parts.values()),
        "tokens_reused": total.tokens - outcome.tokens_computed,
    }
    for name, count in counts.items():
        Metrics.counter("corpusppl", name).inc(count)
    return outcome
