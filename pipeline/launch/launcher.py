"""The launch of a scoring job, from its options to a finished run."""

from contextlib import nullcontext
from typing import Any

from ...schemas.errors import UsageError
from ...schemas.options import LaunchOptions
from ...transforms.job import Job
from ...transforms.model.cache import release_model
from ...transforms.model.process import rare_garbage_collections
from ...transforms.store.work import store_listing
from ..render.terminal.progress_bar import progress_bar
from ..runners.beam_internals import callers_logging_kept
from ..signals import orderly_stop
from .dates import resolve_dates
from .earlier import survey
from .preview import find_input
from .settings import prepare_job


@rare_garbage_collections()
@callers_logging_kept()
def launch(given: LaunchOptions, *, wait: bool) -> tuple[Job, Any]:
    options = resolve_dates(given)
    # Beam takes seconds to import, so the input is checked first, unless there are Beam options to check.
    listing = None if given.beam_args else find_input(options)

    from ..graph import build_graph
    from ..runners.base import path_of_unnamed_base, paths_of_scoring
    from ..runners.choice import choose_runner
    from ..runners.execution import Execution

    runner = choose_runner(given.beam_args)
    runner.check(paths_of_scoring(options))
    if wait == runner.is_detached:
        raise UsageError("submit() is for Dataflow with --no_wait_until_finish or a template, and score() for all else")
    listing = listing or find_input(options)
    job = runner.configure(prepare_job(options, listing, local=runner.is_local))
    listing.first_documents.clear()  # they have served, and may be huge
    runner.check(path_of_unnamed_base(options, job))
    pipeline = runner.new_pipeline()
    gate = None
    if given.audit or given.baseline:
        from .baseline import prepare_gate  # with SciPy, which a job without an audit need not wait for

        gate = prepare_gate(given, options, job)
    build_graph(pipeline, job, gate, runner.scoring_hints())
    if runner.is_dry_run:
        return job, pipeline.run()

    shards, earlier = survey(job, listing.files)
    with orderly_stop(), Execution(job.launch, runner) as execution:
        runner.resources.callback(release_model, job.scorer)
        job.launch.claim()
        store_listing(job.launch, shards, earlier)
        with progress_bar(job.launch, len(listing.files)) if given.progress else nullcontext():
            return job, execution.run(pipeline, wait=wait)
