"""The command line. It imports nothing slow until the arguments are understood."""

import logging
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from ...schemas.errors import CorpuspplError
from ...transforms.model.process import rare_garbage_collections, tune_process
from ..runners.beam_internals import cause
from ..signals import Terminated, orderly_stop
from .arguments import parse

INTERRUPTED, TERMINATED = 130, 143


class InertFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def printable(message: str) -> str:
    from ...transforms.store.urls import redact
    from ..render.wording import inert, with_relative_paths

    return inert(with_relative_paths(redact(message)), keep="\n")


def configure_logging(*, verbose: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(InertFormatter("%(asctime)s %(name)s: %(message)s" if verbose else "%(message)s"))
    # Beam logs a worker's error with its traceback, before it is raised here and explained.
    handler.addFilter(lambda record: verbose or record.name.startswith("corpusppl"))
    logging.basicConfig(handlers=[handler], level=logging.INFO if verbose else logging.WARNING, force=True)
    logging.captureWarnings(True)
    if not verbose:  # through the environment, which worker processes inherit
        quiet = {"TRANSFORMERS_VERBOSITY": "error", "HF_HUB_VERBOSITY": "error", "GRPC_VERBOSITY": "NONE"}
        for name, value in (quiet | {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}).items():
            os.environ.setdefault(name, value)


@orderly_stop()
def main(arguments: Sequence[str]) -> int:
    verbose = "--verbose" in arguments
    configure_logging(verbose=verbose)
    try:
        if (options := parse(arguments)) is None:
            return 0
        options.pop("verbose", None)
        from .commands import run_command

        return run_command(options.pop("command"), options)
    except CorpuspplError as error:
        print(f"corpusppl: {printable(str(error))}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt as stop:
        advice = "; the same command carries on from here" if "score" in arguments[:1] else ""
        print(f"corpusppl: interrupted{advice}", file=sys.stderr)
        return TERMINATED if isinstance(stop, Terminated) else INTERRUPTED
    except Exception as error:
        if verbose:
            logging.getLogger("corpusppl").exception("The run failed")
        print(f"corpusppl: {printable(cause(error))} (--verbose shows the logs and the traceback)", file=sys.stderr)
        return 1


def run() -> NoReturn:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # cron's locale may be ASCII
    # Beam's threads die with a traceback when they lose their connection, which the launcher rides out.
    threading.excepthook = lambda failure: logging.getLogger("threading").error("", exc_info=failure.exc_value)
    tune_process()
    with rare_garbage_collections():
        code = main(sys.argv[1:])
    with suppress(BrokenPipeError):
        sys.stdout.flush()
    sys.stderr.flush()
    # All output is published by now. A normal exit would wait for worker threads, and for torch to unload.
    os._exit(code)
