"""The tokenizers and models that stay loaded in a process, shared by its threads and by its jobs."""

import logging
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import tokenizers

from ...schemas.errors import RunError
from ...schemas.model import PinnedModel
from ...schemas.protocol import Device, Precision, ScoringProtocol
from ..arrays import Floats, Ints
from ..inference.windows import Windows
from ..store.urls import display
from .devices import device_names
from .files import cache_folder, model_folder, weights_fingerprint
from .loading import load_model, load_tokenizer, loading_lock
from .process import tune_process
from .tokenizer import Tokenizer

if TYPE_CHECKING:
    from ..inference.scorer import Scorer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScorerConfig:
    """All that a worker needs to score text exactly as the launcher decided. Equal configs share a loaded model."""

    model: PinnedModel
    protocol: ScoringProtocol
    device: Device
    precision: Precision
    processes: int = 1
    """The worker processes that share this machine's cores."""
    is_interactive: bool = field(default=False, compare=False)
    """Whether one caller waits for each result, as in a notebook."""
    job_id: str = field(default_factory=lambda: uuid.uuid4().hex, compare=False)
    """Tells apart the jobs that share a model, so that each can end without disturbing the others."""

    def for_new_job(self) -> ScorerConfig:
        return replace(self, job_id=uuid.uuid4().hex)


class JobScorer:
    """A shared scorer as one job sees it. Its queued batches are dropped when that job ends."""

    def __init__(self, scorer: Scorer, config: ScorerConfig) -> None:
        self.vocabulary, self.backend = scorer.vocabulary, scorer.backend
        self._scorer, self._job_id, self._is_alone = scorer, config.job_id, config.is_interactive

    def score(self, tokens: Ints, windows: Windows, on_progress: Callable[[int], None] = lambda _: None) -> Floats:
        return self._scorer.score(
            tokens, windows, on_progress, around_batch=self._running_batch, is_alone=self._is_alone
        )

    @contextmanager
    def _running_batch(self) -> Iterator[None]:
        with loading_lock.read_lock():
            _require_running(self._job_id)
            yield


@dataclass
class _Device:
    name: str
    busy_threads: int = 0
    scorer: Scorer | None = None


@dataclass
class _SharedModel:
    devices: list[_Device]
    job_ids: set[str] = field(default_factory=set)


_lock = threading.Lock()
_tokenizer_lock = threading.Lock()
_tokenizers: dict[str, Tokenizer] = {}
_models: dict[ScorerConfig, _SharedModel] = {}
_ended_jobs: set[str] = set()
_is_launcher = threading.Event()


def mark_as_launcher() -> None:
    """This process may be a user's program, so its allocator is left alone. Any other is a worker's own."""
    _is_launcher.set()


def cache_tokenizer(tokenizer: Tokenizer, *, on_disk: bool = True) -> None:
    """Keep it for this process, and keep its rules on disk, from where others load it without torch."""
    _tokenizers[tokenizer.fingerprint] = tokenizer
    if on_disk and (rules := tokenizer.rules()):
        path = _rules_file(tokenizer.fingerprint)
        with suppress(OSError):  # the home folder may be read-only
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(rules.encode())


def cached_tokenizer(model: PinnedModel) -> Tokenizer:
    """The caller may go on using it whatever other jobs do."""
    fingerprint = model.facts.tokenizer_fingerprint
    with _tokenizer_lock:
        tokenizer = _tokenizers.get(fingerprint) or _stored_tokenizer(fingerprint)
        if tokenizer is None:
            tokenizer = Tokenizer(load_tokenizer(model.source, model_folder(model.source, weights=False)))
            is_same = tokenizer.fingerprint == fingerprint or tokenizer.behaviour() == model.facts.tokenizer_behaviour
            _require_same(model, "tokenizer", is_same)
            cache_tokenizer(tokenizer)
        _tokenizers[fingerprint] = tokenizer
        return tokenizer


@contextmanager
def cached_scorer(config: ScorerConfig) -> Iterator[JobScorer]:
    """The scorer of the least busy device, loaded on first use."""
    with _lock:
        _require_running(config.job_id)  # or a thread that outlives its job would load the model for good
        if config not in _models:
            if not _is_launcher.is_set():
                tune_process()
            _models[config] = _SharedModel([_Device(name) for name in device_names(config.device, config.precision)])
        _models[config].job_ids.add(config.job_id)
        device = min(_models[config].devices, key=lambda device: device.busy_threads)
        device.busy_threads += 1
    try:
        yield JobScorer(device.scorer or _load_scorer(config, device), config)
    finally:
        with _lock:
            device.busy_threads -= 1


def release_model(config: ScorerConfig) -> None:
    """End a job: drop the batches that it still has queued, and free the model unless another job has it."""
    with _lock:
        _ended_jobs.add(config.job_id)
        if config in _models:
            _models[config].job_ids.discard(config.job_id)
            if _models[config].job_ids:
                return
            del _models[config]  # the scorers' threads end with them
        _tokenizers.pop(config.model.facts.tokenizer_fingerprint, None)
    if config.device == "cuda" and "torch" in sys.modules:
        from ..inference import hardware

        hardware.release_gpu_memory()


def _require_running(job_id: str) -> None:
    if job_id in _ended_jobs:
        raise RunError("the job has ended")


def _rules_file(fingerprint: str) -> Path:
    return cache_folder() / "tokenizers" / f"{fingerprint}.json"


def _stored_tokenizer(fingerprint: str) -> Tokenizer | None:
    """None if the file is absent, damaged or half written. The fingerprint is the hash of the rules."""
    try:
        tokenizer = Tokenizer(tokenizers.Tokenizer.from_file(str(_rules_file(fingerprint))))
    except Exception:  # tokenizers raises no narrower type
        return None
    return tokenizer if tokenizer.fingerprint == fingerprint else None


def _load_scorer(config: ScorerConfig, device: _Device) -> Scorer:
    from ..inference import hardware

    # Outside the lock, for which a thread that is loading the tokenizer may be waiting.
    tokenize = cached_tokenizer(config.model).ids_of if config.precision == "int8" else None
    with loading_lock.write_lock():
        from ..inference.scorer import Scorer

        if device.scorer is None:
            load, cores = partial(_load_checked, config), max(hardware.cpu_cores() // config.processes, 1)
            device.scorer = Scorer(load, config.protocol, device.name, config.precision, cores=cores, tokenize=tokenize)
            logger.info("Loaded the model on %s, with the %s back end", device.name, device.scorer.backend.name)
        return device.scorer


def _load_checked(config: ScorerConfig) -> object:
    source = config.model.source
    folder = model_folder(source, weights=True)
    model = load_model(source, folder, config.precision)
    # After loading, so that a folder overwritten in between is caught as well.
    _require_same(config.model, "weights", weights_fingerprint(source, folder) == config.model.weights_fingerprint)
    return model


def _require_same(model: PinnedModel, what: str, is_same: bool) -> None:
    if not is_same:
        raise RunError(f"the {what} of {display(model.source.name)} on this worker and at launch are not the same")
