"""All that rests on behaviour that Beam does not promise. tests/pipeline/test_beam_internals.py pins each part."""

import argparse
import logging
import re
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ...schemas.errors import CorpuspplError, RunError, UsageError, first_line

# Runners hand a worker's error back as text, to which Beam appends the name of the step.
WORKER_ERROR = re.compile(r"corpusppl\.[\w.]+\.(\w+Error): ((?:(?!\n\n|\nTraceback).)*?) \[while running", re.S)
PYTHON_TRACEBACK = re.compile(r"Traceback \(most recent call last\):\n(?:[ \t].*\n)+(.+)")
EMBEDDED_RUNNER_LOG = "apache_beam.runners.portability.fn_api_runner.fn_runner"
STEP_LOG = "apache_beam.runners.common"


def worker_error(error: BaseException) -> CorpuspplError | None:
    """The error of ours that a worker raised, if the runner's error quotes one."""
    found = WORKER_ERROR.findall("".join(traceback.format_exception(error)))
    if not found:
        return None
    kind, message = found[-1]
    return (UsageError if kind == "UsageError" else RunError)(message)


def cause(error: BaseException) -> str:
    """One line. A runner's error may hold a Python traceback, whose cause comes last, within a Java one."""
    raised = PYTHON_TRACEBACK.findall(str(error))
    return raised[-1][:300] if raised else first_line(error)


@contextmanager
def callers_logging_kept() -> Iterator[None]:
    """Keep Beam from setting up the caller's logging, from two warnings that mislead, and from logging our errors."""

    def is_of_use(record: logging.LogRecord) -> bool:
        if record.exc_info and isinstance(record.exc_info[1], CorpuspplError):  # the caller gets it as an exception
            return root.isEnabledFor(logging.INFO)
        # Beam warns that workers in memory don't run in parallel, but they do: each has a thread.
        # It also warns at import that BigQuery is not available, which no step uses.
        return not any(words in str(record.msg) for words in ("desired worker parallelism", "apitools not found"))

    # PipelineOptions calls logging.basicConfig(), which does nothing while the root logger has a handler.
    root = logging.getLogger()
    stand_in = logging.NullHandler() if root.handlers or not logging.lastResort else logging.lastResort
    root.addHandler(stand_in)
    loggers = root, logging.getLogger(EMBEDDED_RUNNER_LOG), logging.getLogger(STEP_LOG)
    for logger in loggers:
        logger.addFilter(is_of_use)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_of_use)
        root.removeHandler(stand_in)


class _Word(str):
    """A word of the command line whose identity tells it from an equal word elsewhere on the line."""


@callers_logging_kept()
def split_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Beam's options with their values, and all else. Beam alone would ignore an unknown option."""
    from apache_beam.options.pipeline_options import PipelineOptions

    parsers: list[argparse.ArgumentParser] = []
    PipelineOptions([]).get_all_options(add_extra_args_fn=parsers.append)
    (parser,) = parsers
    parser.exit_on_error = False
    words = [_Word(argument) for argument in arguments]
    try:
        _, rest = parser.parse_known_args(words)
    except argparse.ArgumentError as error:
        raise UsageError(str(error)) from None
    others = set(map(id, rest))
    return [str(word) for word in words if id(word) not in others], list(map(str, rest))
