"""From documents to their tokens, and from those to the rows of `tokens` and `documents`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..schemas.errors import RunError
from ..schemas.protocol import ScoringProtocol
from ..schemas.tables import DOCUMENTS, TOKENS
from ..schemas.totals import LN2
from .arrays import Flags, Floats, Ints, offsets_of, ranges, segment_sums, starts_character
from .context import tokenize_texts
from .inference.windows import Windows, cut_windows
from .model.cache import ScorerConfig, cached_scorer, cached_tokenizer
from .read.documents import Rejected

NO_TOKENS = "the text gives no tokens"
UNKNOWN_TOKEN = "the tokenizer gives a token that the model lacks"
NOT_FINITE = "the model gives a NaN or infinite score"


def tokenize_documents(documents: pa.Table, scorer: ScorerConfig) -> tuple[pa.Table, dict[int, Rejected]]:
    """Add all that scoring needs of the text. Also gives the documents that were taken out, by their row.

    Those are conversations that the chat template refuses, and texts that give no tokens. Such a text would cost
    nothing, and so look perfectly predictable.
    """
    tokenized, failed = tokenize_texts(documents, cached_tokenizer(scorer.model), scorer.model.facts.chat_template)
    counts = pc.list_value_length(tokenized["token_ids"]).to_numpy()
    is_bad = (counts == 0) & (pc.binary_length(tokenized["text"]).to_numpy() > 0)
    is_bad[list(failed)] = True
    rejected = _rejected(tokenized, is_bad, NO_TOKENS)
    rejected |= {row: rejected[row]._replace(reason=reason) for row, reason in failed.items()}
    return _count_scored_text(tokenized.filter(~is_bad) if rejected else tokenized, scorer.protocol), rejected


def _count_scored_text(documents: pa.Table, protocol: ScoringProtocol) -> pa.Table:
    """Count the characters that begin in a scored token, and the words that hold such a character."""
    characters, words = pc.utf8_length(documents["text"]).to_numpy().copy(), documents["words"].to_numpy().copy()
    if _has_context(documents) or protocol.name == "hf-strided":  # else every token is scored
        scores = TokenScores.blank(documents, protocol)
        is_context = _is_context(documents) if _has_context(documents) else np.zeros(len(scores.ids), bool)
        bounds = offsets_of(scores.counts)
        for index in np.flatnonzero(
            _has_context(documents) | (segment_sums(scores.scored, scores.counts) < scores.counts)
        ):
            span, text = slice(bounds[index], bounds[index + 1]), documents["text"][index].as_py()
            is_start, letters = starts_character(text.encode()), np.frombuffer(text.encode("utf-32-le"), "<U1").copy()
            is_scored = np.repeat(scores.scored[span], scores.sizes[span])[is_start]
            letters[np.repeat(is_context[span], scores.sizes[span])[is_start]] = " "  # context parts two words
            kept = letters[is_scored | np.char.isspace(letters)].tobytes().decode("utf-32-le")
            characters[index], words[index] = is_scored.sum(), len(kept.split())
    counted = documents.drop_columns("words").append_column("words", pa.array(words))
    return counted.append_column("characters", pa.array(characters))


def _has_context(documents: pa.Table) -> bool:
    return "token_is_context" in documents.column_names


def _is_context(documents: pa.Table) -> Flags:
    flags: Flags = pc.list_flatten(documents["token_is_context"]).to_numpy()
    return flags


def _cut_windows(documents: pa.Table, counts: Ints, protocol: ScoringProtocol) -> Windows:
    return cut_windows(counts, protocol, documents["is_chat"].to_numpy() if _has_context(documents) else None)


def _rejected(documents: pa.Table, is_bad: Flags, reason: str) -> dict[int, Rejected]:
    rows = np.flatnonzero(is_bad)
    places = documents.select(["source", "record"]).take(rows).to_pylist()
    return {row: Rejected(**place, reason=reason) for row, place in zip(rows.tolist(), places, strict=True)}


@dataclass
class TokenScores:
    """The tokens of some documents, end to end, and their scores so far."""

    documents: pa.Table
    counts: Ints  # [documents]
    ids: Ints  # [tokens], like all the arrays below
    sizes: Ints
    nll: Floats
    scored: Flags
    context: Ints
    reused: Flags
    backends: set[str] = field(default_factory=set)

    @classmethod
    def blank(cls, documents: pa.Table, protocol: ScoringProtocol) -> TokenScores:
        """`documents` come from `tokenize_documents`."""
        counts = pc.list_value_length(documents["token_ids"]).to_numpy()
        ids, sizes = (pc.list_flatten(documents[name]).to_numpy() for name in ("token_ids", "token_bytes"))
        nll, scored, context, reused = (np.zeros(len(ids), kind) for kind in (np.float32, bool, np.int32, bool))
        windows = _cut_windows(documents, counts, protocol)
        targets = windows.targets()
        scored[targets], context[targets] = True, windows.contexts()
        if _has_context(documents):
            scored &= ~_is_context(documents)
        return cls(documents, counts, ids, sizes, nll, scored, context, reused)

    def compute(self, config: ScorerConfig, on_progress: Callable[[int], None] = lambda _: None) -> dict[int, Rejected]:
        """Score what was not reused, and load no model if that is nothing. Gives the documents that failed, by row."""
        copies, originals = self._repeated_tokens()
        self.reused[copies] = True
        on_progress(len(copies))
        windows = _cut_windows(self.documents, self.counts, config.protocol)
        windows = windows[~self.reused[windows.first]]
        if _has_context(self.documents):
            windows = windows.narrowed(self.scored)
            on_progress(int((~self.reused).sum() - windows.target_counts.sum()))  # the total counts context too
        if not len(windows):
            return {}
        with cached_scorer(config) as scorer:
            if (config.protocol.prefix or 0) >= scorer.vocabulary:
                raise RunError(f"the model lacks the prefix token {config.protocol.prefix}; see --prefix-token")
            has_unknown_token = segment_sums(self.ids >= scorer.vocabulary, self.counts) > 0
            windows = windows[~np.repeat(has_unknown_token, self.counts)[windows.first]]
            np.copyto(self.nll, scorer.score(self.ids, windows, on_progress), where=self.scored & ~self.reused)
            self.backends.add(scorer.backend.name)
        self.nll[copies] = self.nll[originals]
        is_not_finite = segment_sums(~np.isfinite(self.nll), self.counts) > 0
        unknown = _rejected(self.documents, has_unknown_token, UNKNOWN_TOKEN)
        return unknown | _rejected(self.documents, is_not_finite, NOT_FINITE)

    def _repeated_tokens(self) -> tuple[Ints, Ints]:
        """The tokens of each text that is still to be computed and has come before, and those of its first copy."""
        pending = np.flatnonzero(segment_sums(~self.reused, self.counts))
        coded = self.documents["text_hash"].take(pending).combine_chunks().dictionary_encode()
        codes = coded.indices.to_numpy()
        firsts = (
            pending[np.unique(codes, return_index=True)[1][codes]] if len(coded.dictionary) < len(codes) else pending
        )
        is_copy = (firsts != pending) & (self.counts[firsts] == self.counts[pending])
        starts, counts = offsets_of(self.counts), self.counts[pending[is_copy]]
        copies, originals = (ranges(starts[rows[is_copy]], counts) for rows in (pending, firsts))
        # A hash is no proof, so the tokens are compared too.
        differs = (self.ids[copies] != self.ids[originals]) | (self.scored[copies] != self.scored[originals])
        is_same = np.repeat(segment_sums(differs, counts) == 0, counts)
        return copies[is_same], originals[is_same]

    def without(self, rows: list[int]) -> TokenScores:
        if not rows:
            return self
        is_kept = ~np.isin(np.arange(len(self.counts)), rows)
        tokens = np.repeat(is_kept, self.counts)
        names = "ids", "sizes", "nll", "scored", "context", "reused"
        arrays = {name: getattr(self, name)[tokens] for name in names}
        return replace(self, documents=self.documents.filter(is_kept), counts=self.counts[is_kept], **arrays)

    def tokens_table(self) -> pa.Table:
        document_starts = offsets_of(segment_sums(self.sizes, self.counts))[:-1]
        ends = (np.cumsum(self.sizes) - np.repeat(document_starts, self.counts)).astype(np.int32)
        columns = [
            np.repeat(self.documents["doc_key"].to_numpy(), self.counts),
            ranges(0, self.counts).astype(np.int32),
            self.ids,
            pa.array(self.nll, mask=~self.scored),
            ends - self.sizes,
            ends,
            self.context,
        ]
        return pa.Table.from_arrays(columns, schema=TOKENS)

    def documents_table(self) -> pa.Table:
        """`text` is null if the documents came without it."""
        nll = segment_sums(self.nll, self.counts, np.float64)
        size = segment_sums(self.sizes * self.scored, self.counts)
        columns = {"text": pa.nulls(len(nll), pa.large_string())}
        columns |= {name: self.documents[name] for name in self.documents.column_names}
        columns |= {
            "tokens": segment_sums(self.scored, self.counts),
            "bytes": size,
            "nll": nll,
            "bits_per_byte": pa.array(nll / (LN2 * np.maximum(size, 1)), mask=size == 0),
        }
        return pa.Table.from_pydict(columns, schema=DOCUMENTS)
