"""Score windows under one model on one device, by the fastest back end that is right for it."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...schemas.errors import RunError, UsageError, first_line
from ...schemas.protocol import Precision, ScoringProtocol
from ..arrays import Floats, Ints, segment_sums
from . import hardware
from .backends import Backend, PlainBackend, candidate_backends
from .batches import lay_out, plan_by_length
from .calibration import probe_for_int8
from .head import TILE_SIZE
from .int8_backend import Int8Backend
from .probe import PROBE_POSITIONS, PROBE_QUERY_BLOCK, Probe, attributes_of, probe_model, random_texts, short_sighted
from .windows import Windows

logger = logging.getLogger(__name__)

TUNING_WINDOW = 512

Tokenize = Callable[[str], Ints]
BatchScores = list[tuple[Ints, Tensor]]
"""For each batch: the indices of its targets in the tokens, and their NLL, still on the device."""


class Scorer:
    """Threads may share a scorer. Their batches queue, which keeps the device busy while they read and write."""

    def __init__(
        self,
        load_model: Callable[[], Any],
        protocol: ScoringProtocol,
        device: str = "cpu",
        precision: Precision = "float32",
        *,
        cores: int | None = None,
        backends: Sequence[Backend] | None = None,
        tokenize: Tokenize | None = None,
    ) -> None:
        """`load_model` gives a new transformers model on the CPU. It is called again if a back end fails.

        int8 needs `tokenize`, the model's tokenizer, for its calibration text.
        """
        self.prefix, self.precision, self._load_model = protocol.prefix, precision, load_model
        self.device = torch.device(device)
        self.dtype = hardware.float_dtype(self.device, precision)
        self.passed_over: dict[str, str] = {}
        """The faster back ends that do not suit this model, and why."""
        backends = backends or ([Int8Backend] if precision == "int8" else candidate_backends(self.device, self.dtype))
        self._choose_backend(protocol.window, backends, tokenize)

        cores = cores or hardware.cpu_cores()
        is_parallel = self.device.type == "cpu" and self.backend.is_reentrant
        self.streams = max(n for n in range(1, hardware.MAX_STREAMS + 1) if cores % n == 0) if is_parallel else 1
        self._executor = hardware.start_streams(self.streams, cores)
        self._on_all_cores = hardware.start_streams(1, cores) if self.streams > 1 else self._executor

    def score(
        self,
        tokens: Ints,
        windows: Windows,
        on_progress: Callable[[int], None] = lambda _: None,
        *,
        around_batch: Callable[[], AbstractContextManager[object]] = nullcontext,
        is_alone: bool = False,
    ) -> Floats:
        """The NLL of each of `tokens` in nats, and zero where no window scores it.

        An error from either callback ends the call, and drops the batches that it still has queued.
        If the caller `is_alone`, no other call would fill the idle streams, so a single batch runs on all cores.
        """

        def score_batch(batch: Windows) -> BatchScores:
            with around_batch():
                return self._score_batch(tokens, batch)

        def run(plan: list[Windows], report: Callable[[int], None]) -> BatchScores:
            executor = self._on_all_cores if is_alone and len(plan) == 1 else self._executor
            futures, scores = [executor.submit(score_batch, batch) for batch in plan], []
            try:
                for batch, future in zip(plan, futures, strict=True):
                    scores += future.result()
                    report(int(batch.target_counts.sum()))
            finally:
                for future in futures:
                    future.cancel()
            return scores

        self.backend.prepare(tokens[windows.start[~windows.prefixed]], self._load_model)
        plan = self.backend.plan(tokens, windows, self.budget, self.streams) if len(windows) else []
        scores = run(plan, on_progress)
        nll = _gather(tokens, scores)
        if self.backend.packs and not np.isfinite(nll).all():
            # One window's NaN reaches others through the rows that they share. Alone, each gets its own scores.
            is_spoilt = segment_sums(~np.isfinite(nll[windows.targets()]), windows.target_counts) > 0
            nll = _gather(tokens, scores + run(plan_by_length(windows[is_spoilt], budget=1), lambda _: None))
        return nll

    def _choose_backend(self, window: int, backends: Sequence[Backend], tokenize: Tokenize | None) -> None:
        model = self._load_model()
        self.vocabulary, self._width = model.get_input_embeddings().weight.shape
        probe = self._probe(model, window, tokenize)
        for backend in backends:
            model = self._load_model() if model is None else model
            problem = backend.obstacle(model, probe.traits, window)
            if problem is None:
                problem = self._try_backend(backend, model, probe, window)
                if problem is None:
                    break
                # The back end has changed the model. Free it before the next one loads.
                model = None
                vars(self).pop("backend", None)
                if self.device.type == "cuda" or backend.compiles:
                    hardware.release_gpu_memory()
            self.passed_over[backend.name] = problem
            logger.info("The %s back end does not suit this model: %s", backend.name, problem)
        else:
            if self.precision == "int8":
                raise UsageError(f"int8 does not suit this model: {problem}; choose another --precision")
            raise RunError(f"the model does not run on {self.device} in {self.dtype}: {problem}")
        if not backend.compiles and (compiled := [name for name in self.passed_over if name.endswith("+compiled")]):
            reason = self.passed_over[compiled[-1]]
            logger.warning("The model runs more slowly, on the %s back end and not compiled: %s", backend.name, reason)

    def _probe(self, model: Any, window: int, tokenize: Tokenize | None) -> Probe:
        if self.precision != "int8":
            return probe_model(model, random_texts(self.vocabulary, 3, min(PROBE_POSITIONS, window)))
        assert tokenize is not None
        assert self.prefix is not None
        return probe_for_int8(model, tokenize, self.prefix, window)

    def _try_backend(self, backend: Backend, model: Any, probe: Probe, window: int) -> str | None:
        """Adopt a back end, and say what is wrong with it, if anything."""
        try:
            self.backend = backend(model, probe.traits, self.device, self.dtype)
            self.budget = hardware.batch_slots(self.device, max(4 * self._width, TILE_SIZE[self.device.type]))
            before = attributes_of(model)
            if backend.compiles:
                self._compile_on_a_full_batch(window)
            batches = self.backend.plan(probe.tokens, probe.windows, self.budget, 1)
            usual_block, self.backend.query_block = self.backend.query_block, PROBE_QUERY_BLOCK
            with short_sighted(model, int(probe.windows.input_lengths.max())):
                scores = [score for batch in batches for score in self._score_batch(probe.tokens, batch)]
            self.backend.query_block = usual_block
            if not self.backend.packs:  # a packed model has no recurrent layers
                self.backend.is_reentrant &= list(map(id, before)) == list(map(id, attributes_of(model)))
        except Exception as error:  # an unknown architecture can fail in any way
            return f"{type(error).__name__}: {first_line(error)}"
        # The plain back end is the model's own forward pass, so only rounding can separate the two.
        return None if backend is PlainBackend else probe.mismatch(_gather(probe.tokens, scores), self.precision)

    def _compile_on_a_full_batch(self, window: int) -> None:
        """Inductor tunes its kernels to the first batch. For the probe's few rows it would choose narrow loads."""
        length = min(window, self.budget, TUNING_WINDOW)
        texts = random_texts(self.vocabulary, self.budget // length, length)
        start = np.arange(len(texts)) * (length + 1)
        self._score_batch(texts.ravel(), Windows(start, start + 1, start + length + 1, np.zeros(len(texts), bool)))

    def _score_batch(self, tokens: Ints, windows: Windows) -> BatchScores:
        """Queue a batch on the device. When memory runs out, halve the budget for good and carry on."""
        batch = lay_out(tokens, windows, self.prefix, share=self.backend.packs)
        # A batch computes its first window whole, although the plan may have counted on sharing it.
        fits = batch.size - batch.lengths[-1] < 2 * self.budget and len(windows) <= hardware.MOST_WINDOWS
        if fits or len(windows) == 1:
            try:
                with torch.inference_mode(), hardware.using(self.device):
                    return [(batch.target_places, self.backend.nll(batch))]
            except torch.OutOfMemoryError:
                if len(windows) == 1:
                    raise RunError(f"a window of {batch.size} tokens does not fit in memory; lower --window") from None
                self.budget = min(self.budget, batch.size) // 2 or 1
        middle = len(windows) // 2
        return self._score_batch(tokens, windows[:middle]) + self._score_batch(tokens, windows[middle:])


def _gather(tokens: Ints, scores: BatchScores) -> Floats:
    """Bring scores to the host. This is the only wait for the device."""
    nll = np.zeros(len(tokens), np.float32)
    if scores:
        places, values = zip(*scores, strict=True)
        nll[np.concatenate(places)] = torch.cat(values).cpu().numpy()
    return nll
