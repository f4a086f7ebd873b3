"""Score texts that are in memory, as in a notebook. Slow libraries are imported only when a scorer is made."""

import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from ..schemas.errors import UsageError
from ..schemas.option_types import method_takes
from ..schemas.options import FieldOptions, ModelOptions, ScoreDocumentsOptions
from ..transforms.model.process import rare_garbage_collections

if TYPE_CHECKING:
    from .scored_texts import ScoredTexts


class TextScorer:
    """A model that stays loaded, and gives texts the scores that `corpusppl score` would give them.

    >>> TextScorer("distilbert/distilgpt2").score(["The tide came in."]).total.bits_per_byte
    """

    @method_takes(ScoreDocumentsOptions)
    @rare_garbage_collections()
    def __init__(self, options: ScoreDocumentsOptions) -> None:
        """Load `model`. It is freed by `close`, or once nothing refers to the scorer."""
        from ..transforms.model.cache import cached_scorer, release_model
        from ..transforms.score_records import configure_scorer

        self._fields = options.only(FieldOptions)
        self._config = config = configure_scorer(
            options.only(ModelOptions), self._fields, local=True, is_interactive=True
        )
        # The garbage collector may run while this thread holds the model cache's lock, so another thread releases.
        self._is_open = weakref.finalize(self, threading.Thread(target=release_model, args=[config]).start)
        self._is_open.atexit = False
        with cached_scorer(config):
            pass

    def score(self, texts: Iterable[Any]) -> "ScoredTexts":
        """Score strings, conversations (lists of messages) or dicts, from a list, a column or a table.

        The result's `documents` has a row for each, in the same order. So a bad one raises `UsageError`.
        """
        from ..transforms.model.chat import require_template
        from ..transforms.read.conversations import Conversation
        from ..transforms.read.documents import FieldsSeen, Rejected
        from ..transforms.score_records import as_record, make_documents, score_documents
        from .scored_texts import ScoredTexts

        if not self._is_open.alive:
            raise UsageError("this TextScorer is closed; make a new one")
        elements, seen = _elements(texts, self._fields.text_field), FieldsSeen()
        records = [as_record(element, self._fields) for element in elements]
        items = make_documents(records, self._fields, seen)
        for record in records[:100]:
            seen.note(record)
        seen.require("text_field", self._fields.text_field)
        _raise_if_rejected([item for item in items if isinstance(item, Rejected)], elements)
        seen.require_labels(self._fields)
        if any(item.conversation and Conversation.from_bytes(item.conversation).is_chat for item in items):
            require_template(self._config.model.source.name, self._config.model.facts)
        scores, rejected = score_documents(items, self._config)
        _raise_if_rejected(rejected, elements)
        return ScoredTexts.of(scores)

    def close(self) -> None:
        """Free the model, unless another scorer or job has it too."""
        from ..transforms.model.cache import release_model

        if self._is_open.detach():
            release_model(self._config)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _elements(texts: Any, text_field: str) -> list[Any]:
    """One element for each document. A plain loop would split a string, a data frame or a conversation wrongly."""
    if isinstance(texts, str | Mapping):
        texts = [texts]
    elif hasattr(texts, "columns") and hasattr(texts, "iloc"):  # pandas
        texts = texts.to_dict("records")
    elif hasattr(texts, "to_dicts"):  # Polars
        texts = texts.to_dicts()
    elif isinstance(texts, bytes) or not (isinstance(texts, Iterable) or hasattr(texts, "__getitem__")):
        raise UsageError(f"pass texts, not a {type(texts).__name__}; corpusppl.pipeline.score reads files")
    elements = list(map(_plain, texts.to_pylist() if hasattr(texts, "to_pylist") else texts))
    are_turns = (isinstance(one, dict) and text_field not in one and one.keys() & {"role", "from"} for one in elements)
    return [elements] if elements and all(are_turns) else elements


def _plain(value: Any) -> Any:
    """pandas holds lists as numpy arrays, Polars as series, and a missing string as its own NA."""
    if type(value) is str:
        return value
    if type(value).__name__ == "NAType":
        return None
    for method in ("tolist", "to_list"):
        if hasattr(value, method):
            return _plain(getattr(value, method)())
    if isinstance(value, Mapping):
        return {key: _plain(one) for key, one in value.items()}
    return list(map(_plain, value)) if type(value) in (list, tuple) else value


def _raise_if_rejected(rejected: Sequence[Any], elements: Sequence[Any]) -> None:
    if rejected:
        _, place, reason = rejected[0]
        others = f", and {len(rejected) - 1:,} more are bad" * (len(rejected) > 1)
        raise UsageError(
            f"cannot score text {place}, {elements[place]!r:.80}: {reason}{others}; remove it or replace it"
        )
