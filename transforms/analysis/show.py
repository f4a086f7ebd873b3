"""Single documents of a stored run: their text, and their tokens as pieces of it."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.documents import Example, Piece, ScoredDocument
from ...schemas.errors import UsageError
from ..arrays import Ints, starts_character
from ..parquet import matching
from ..store.storage import in_parallel
from .context import scored_spans, without_context
from .stored_run import StoredRun

EXCERPT_CHARACTERS = 160


class DocumentRows(ABC):
    """One document's rows of the two tables."""

    @abstractmethod
    def _rows(self, table: str) -> pa.Table: ...

    def _has_context(self) -> bool:
        return bool(np.isnan(self.tokens["nll"]).any())

    @cached_property
    def row(self) -> dict[str, Any]:
        return dict(self._rows("documents").to_pylist(maps_as_pydicts="strict")[0])

    @cached_property
    def tokens(self) -> dict[str, Any]:
        """Columns as arrays. A token without a score has a NaN."""
        rows = self._rows("tokens")
        return {name: rows[name].to_numpy() for name in rows.column_names}

    @cached_property
    def content(self) -> bytes | None:
        return None if self.row["text"] is None else str(self.row["text"]).encode()

    def example(self) -> Example:
        text = self.row["text"]
        if text and self._has_context():  # all documents may begin with the same prompt or markup
            text = without_context(self._rows("documents"), self._rows("tokens"))[0]["text"][0].as_py()
        return Example(**self.row, excerpt=text and text[:EXCERPT_CHARACTERS])

    def can_cut_at(self, offset: int) -> bool:
        """A cut may split neither a character nor a letter from its combining mark, such as an accent."""
        following = (self.content or b"")[offset : offset + 4] or b" "
        return starts_character(following)[0] and unicodedata.category(following.decode(errors="ignore")[0])[0] != "M"

    def cut_near(self, position: int, step: int) -> int:
        """The first position from this one on, going back (step -1) or forward (step 1), where the text can be cut."""
        starts = self.tokens["byte_start"]
        while 0 < position < len(starts) and not self.can_cut_at(starts[position]):
            position += step
        return position

    def first_scored(self) -> int:
        return int(np.isfinite(self.tokens["nll"]).argmax()) if self.row["tokens"] else 0

    def scored(self, start: int, count: int) -> ScoredDocument:
        """About `count` tokens from position `start`, cut between characters."""
        starts, ends, nll = (self.tokens[name] for name in ("byte_start", "byte_end", "nll"))
        first, pieces = self.cut_near(min(start, len(nll)), -1), list[Piece]()
        for last in range(first, len(nll)):
            if first >= start + count:
                break
            if last + 1 < len(nll) and not (self.can_cut_at(ends[last]) and ends[last] > starts[first]):
                continue
            values = nll[first : last + 1]
            text = _spell(self.content, self.tokens["token_id"][last], starts[first], ends[last])
            total = None if np.isnan(values).all() else float(np.nansum(values))
            if total is None and pieces and pieces[-1].nll is None:
                pieces[-1].text += text
                pieces[-1].tokens += len(values)
            else:
                pieces.append(Piece(text=text, position=first, tokens=len(values), nll=total))
            first = last + 1
        return ScoredDocument(**dict(self.example()), pieces=pieces, tokens_left=len(nll) - first)


@dataclass
class StoredDocument(DocumentRows):
    run: StoredRun
    part: str
    doc_key: int

    def _rows(self, table: str) -> pa.Table:
        return self.run.folder.read_part(table, self.part, filters=pc.field("doc_key") == self.doc_key)

    def _has_context(self) -> bool:
        return self.run.summary.has_context

    def token_ends_in(self, other: StoredDocument) -> Ints | None:
        """Where its tokens end in the text of another run's copy, which may have other markup around the scored text.

        None if the two templates left different text to score.
        """
        ends: Ints = self.tokens["byte_end"]
        has_context = self.run.summary.has_context or other.run.summary.has_context
        if other is self or not has_context or (self.content and self.content == other.content):
            return ends
        own, others = self._scored_borders(), other._scored_borders()
        if not len(own) or not np.array_equal(np.diff(own)[::2], np.diff(others)[::2]):
            return None
        # Within a scored stretch this is a shift. Tokens of context land somewhere between two stretches.
        moved: Ints = np.ceil(np.interp(ends, own, others, right=others[-1] + 1)).astype(np.int64)
        return moved

    def _scored_borders(self) -> Ints:
        """The start and the end of each stretch of scored tokens, in turn."""
        (spans,) = scored_spans(pa.table({"doc_key": [self.doc_key]}), self._rows("tokens")).to_pylist()
        return np.array([border for span in spans for border in span.values()], np.int64)


@dataclass
class DocumentInMemory(DocumentRows):
    tables: dict[str, pa.Table]

    def _rows(self, table: str) -> pa.Table:
        return self.tables[table]


def find_document(run: StoredRun, name: str) -> tuple[StoredDocument, int]:
    """By its id, else by `source#record`. Also gives how many others have that id."""
    source, _, record = name.rpartition("#")
    searches = [(["id"], pc.field("id") == name)]
    if record.isdecimal() and len(record) < 12:
        searches.append((["source", "record"], (pc.field("source") == source) & (pc.field("record") == int(record))))
    for columns, condition in searches:
        found = pa.concat_tables(matching(rows, condition) for rows in run.read_documents(["doc_key", *columns]))
        if len(found):
            first = found.sort_by("doc_key").slice(0, 1).to_pylist()[0]
            return StoredDocument(run, run.parts[first["part"]], first["doc_key"]), len(found) - 1
    raise UsageError(f"{run} has no document with the id {name!r}")


def spell_token_types(run: StoredRun, token_ids: Iterable[int]) -> dict[int, str]:
    """Read each token's text from a part that holds it, so that no tokenizer is needed. Absent ids are left out."""
    wanted = run.parts_holding(token_ids)

    def spell(part: str) -> dict[int, str]:
        columns = ["token_id", "doc_key", "byte_start", "byte_end"]
        is_wanted = pc.field("token_id").isin(wanted[part]) & pc.field("nll").is_valid()
        rows = run.folder.read_part("tokens", part, [*columns, "nll"], is_wanted)
        ids, keys, starts, ends = (rows[name].to_numpy() for name in columns)
        # The shortest span is taken, since a longer one includes bytes that the tokenizer dropped.
        places = [np.where(ids == token_id, ends - starts, np.inf).argmin() for token_id in wanted[part]]
        texts = run.folder.read_part("documents", part, ["doc_key", "text"], pc.field("doc_key").isin(keys[places]))
        contents = dict(
            zip(texts["doc_key"].to_pylist(), texts["text"].cast(pa.large_binary()).to_pylist(), strict=True)
        )
        return {int(ids[at]): _spell(contents[keys[at]], ids[at], starts[at], ends[at]) for at in places}

    return {token_id: text for found in in_parallel(spell, list(wanted)) for token_id, text in found.items()}


def _spell(content: bytes | None, token_id: int, start: int, end: int) -> str:
    """The bytes of a split character are written out. In a run without text, the id stands for the token."""
    return f"<{token_id}>" if content is None else content[start:end].decode(errors="backslashreplace")
