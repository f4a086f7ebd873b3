"""The scoring job: one Beam graph, the same on every runner."""

from typing import TYPE_CHECKING, Any

import apache_beam as beam

from ..transforms.job import Job
from ..transforms.ptransforms import Carry, CommitPlan, FindReusable, Score, Stage, Summarize

if TYPE_CHECKING:
    from .gate import Gate


def build_graph(pipeline: beam.Pipeline, job: Job, gate: Gate | None, scoring_hints: dict[str, Any]) -> None:
    staged = pipeline | Stage(job)
    plan = staged | CommitPlan(job)
    carried = plan | Carry(job)
    tasks = plan | FindReusable(job)
    scored = tasks | Score(job, scoring_hints)
    finished = (carried, scored) | beam.Flatten() | Summarize(job)
    if gate is not None:
        from ..transforms.audit_ptransforms import Audit

        if gate.baseline_task:
            finished |= "SampleBaseline" >> Audit(gate.baseline_task, gate.keep_reference)
        finished |= Audit(gate.task, gate.conclude)
    # This comes last, because a runner that loses a task recomputes it from the working files.
    _ = finished | "RemoveWorkingFiles" >> beam.Map(lambda _: job.launch.remove_own_work())
