"""Score the documents of one task, and publish its parts."""

import logging
import threading
from collections.abc import Iterable
from functools import partial

from ..schemas.errors import RunError
from .arrays import offsets_of
from .cut import reject_rows
from .job import Job, Outcome, Task
from .model.devices import local_gpus
from .model.process import keep_freed_memory, run_and_free
from .profile import Profile
from .reuse import Scored, take_earlier_scores
from .store.parts import build_part, read_published
from .store.progress import reporter
from .store.run_folder import RunFolder
from .store.work import load_task
from .token_scores import TokenScores

logger = logging.getLogger(__name__)

# Scoring takes about 100 bytes of memory for each token, and a document is never split between tasks.
HUGE_DOCUMENT_TOKENS = 1 << 20
_turns: dict[int, threading.Semaphore] = {}


def score_task(task: Task, matches: Iterable[Scored], job: Job) -> Outcome:
    """Each device works on one huge document at a time, so that many need hardly more memory than one."""
    keep_freed_memory(True)
    if task.longest < HUGE_DOCUMENT_TOKENS:
        return _score_task(task, matches, job)
    devices = max(local_gpus().number, 1) if job.scorer.device == "cuda" else 1
    with _turns.setdefault(devices, threading.Semaphore(devices)):
        return run_and_free(partial(_score_task, task, matches, job))


def _score_task(task: Task, matches: Iterable[Scored], job: Job) -> Outcome:
    launch, progress = job.launch, reporter(job.launch)
    outcome = Outcome()
    for name in task.parts:
        if not (published := published_outcome(launch.run, name)):
            break
        outcome.add(published)
    if len(outcome.parts) == len(task.parts):
        return outcome

    documents, rejected = load_task(launch, task)
    scores = TokenScores.blank(documents, job.scorer.protocol)
    take_earlier_scores(scores, matches, job)
    progress.add(reused=int(scores.reused.sum()))
    unscorable = scores.compute(job.scorer, progress.add)
    if len(unscorable) > task.rejections_left:  # as with a broken model, which need not go on to the end
        source, record, reason = next(iter(unscorable.values()))
        raise RunError(f"more records are bad than --max-rejected allows: {reason} ({source}, record {record})")

    rows, rejected = reject_rows([record.documents for record in task.parts.values()], rejected, unscorable)
    scores = scores.without(list(unscorable))

    outcome, parts, backends = Outcome(), [], sorted(scores.backends)
    documents, tokens = scores.documents_table(), scores.tokens_table()
    places, is_computed = offsets_of(scores.counts)[rows], scores.scored & ~scores.reused
    for index, name in enumerate(task.parts):
        own_rows, own_tokens = slice(*rows[index : index + 2]), slice(*places[index : index + 2])
        computed = int(is_computed[own_tokens].sum())
        part = build_part(
            launch.run, name, documents[own_rows], tokens[own_tokens], rejected[index], backends, computed
        )
        outcome.add(Outcome(part.profile, {name: part.record}, computed))
        parts.append(part.files)
    with launch.adding_parts([name for files in parts for name in files]):
        launch.run.map(launch.write_part, parts)
    for name in task.parts:
        logger.info("Scored part %s", name)
    return outcome


def published_outcome(run: RunFolder, part: str) -> Outcome | None:
    """That of a part which an earlier attempt has written, since a runner may repeat a step that had finished."""
    if not (published := read_published(run, part)):
        return None
    record, profile = published
    return Outcome(Profile.from_bytes(profile), {part: record}, record.tokens_computed)
