"""The scoring job as Python functions."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import TYPE_CHECKING, Any

from ..schemas.errors import CorpuspplError, UsageError, first_line
from ..schemas.option_types import takes
from ..schemas.options import LaunchOptions
from ..transforms.model.process import rare_garbage_collections
from .analyze import read_summary

if TYPE_CHECKING:
    from apache_beam.runners.runner import PipelineResult

    from ..schemas.summary import Summary
    from .launch.dry_run import Estimate


def _pointing_to_text_scorer[**P, Result](function: Callable[P, Result]) -> Callable[P, Result]:
    """People try `score(["some text"], model=...)` first. That fails as a path would, in one of several ways."""

    @wraps(function)
    def call(*positional: P.args, **named: P.kwargs) -> Result:
        try:
            return function(*positional, **named)
        except CorpuspplError as error:
            if not _are_texts(positional[0] if positional else named.get("inputs", ()), "output" in named):
                raise
            advice = "to score texts that are in memory, use corpusppl.pipeline.TextScorer(model).score(texts)"
            raise UsageError(f"{first_line(error)}. score reads files; {advice}") from None

    return call


def _are_texts(inputs: Any, has_output: bool) -> bool:
    """Whether the inputs look like texts and not like paths. A single word is a path only if `output` was given."""

    def is_text(one: object) -> bool:
        if not isinstance(one, str):
            return not isinstance(one, os.PathLike)
        # A URL, a name with an extension, a first word with a slash, wildcard or {date}, or a single ASCII word.
        is_like_a_path = re.fullmatch(r"\w+://.*|.*\.\w+|\S*[/*{].*" + r"|[!-~]*" * has_output, one)
        return not (is_like_a_path or os.path.lexists(one) or ("*" in one and "/" in one))

    is_one = isinstance(inputs, str | Mapping) or not isinstance(inputs, Iterable) or hasattr(inputs, "columns")
    return any(map(is_text, [inputs] if is_one else inputs))


@_pointing_to_text_scorer
@takes(LaunchOptions)
def score(options: LaunchOptions) -> "Summary":
    """Score a corpus into the run folder `output`, and return its summary.

    The options are the flags of `corpusppl score` with underscores, such as `group_by=["lang"]`.
    Raises `UsageError` or `RunError` from `corpusppl.schemas.errors`.
    """
    from .launch.launcher import launch

    job, _ = launch(options, wait=True)
    return read_summary(job.launch.run.url)


@takes(LaunchOptions)
def submit(options: LaunchOptions) -> "PipelineResult":
    """As `score`, for a Dataflow job or template that is not waited for."""
    from .launch.launcher import launch

    result: PipelineResult = launch(options, wait=False)[1]
    return result


@takes(LaunchOptions)
@rare_garbage_collections()
def estimate(options: LaunchOptions) -> "Estimate":
    """What `score` would have to do with the same arguments."""
    from .launch.dry_run import dry_run

    return dry_run(options)
