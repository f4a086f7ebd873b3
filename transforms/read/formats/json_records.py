"""JSON Lines, JSON arrays, and indented objects one after another.

Streaming parsers such as ijson fail a whole file for one NaN or invalid byte, so arrays use Python's decoder too.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TextIO

import msgspec

from ....schemas.errors import UsageError
from ....schemas.options import ReadOptions
from ..fields import ABSENT, MAX_NESTING, is_too_deep, lookup
from . import streams
from .streams import TOO_DEEP, TOO_LARGE, BadRecord, Record

# Control characters in strings are unambiguous, and some writers leave them raw.
_DECODER = json.JSONDecoder(strict=False)
_parse_strictly = msgspec.json.Decoder().decode
NO_OBJECT = "not a JSON object"
_AN_ARRAY = BadRecord("a JSON array, not an object (see --format json)")
_SPACE = re.compile(r"[ \t\n\r]*")


@dataclass(frozen=True)
class _AString(BadRecord):
    """A bad record among objects, but a document in a file of strings."""

    text: str


def read_json(file: Any, options: ReadOptions) -> Iterator[Record]:
    """A `.json` file. Many, such as C4's, hold JSON Lines."""
    records = (
        _read_lines(file, options)
        if holds_lines(file, options.encoding)
        else read_values(Cursor(streams.decoded(file, options.encoding), options.encoding))
    )
    first = list(islice(records, 2))
    if len(first) == 1 and isinstance(first[0], dict) and lookup(first[0], options.text_field) is ABSENT:
        first = unwrapped(first[0], options.text_field)
    return _with_strings(chain(first, records), options.text_field)


def read_lines(file: Any, options: ReadOptions) -> Iterator[Record]:
    return _with_strings(_read_lines(file, options), options.text_field)


def holds_lines(file: Any, encoding: str) -> bool:
    """Leaves the file at its start."""
    text = streams.decoded(file, encoding)
    has_lines = _has_lines(text, encoding)
    text.detach()
    file.seek(0)
    return has_lines


def _has_lines(text: TextIO, encoding: str) -> bool:
    """Whether this is JSON Lines, perhaps with a broken first line, and no array or object over several lines."""
    beginning = text.read(4096).lstrip()
    if beginning.startswith("[") or re.match(r"\{[ \t]*\n", beginning):
        return False
    first_line, is_whole, _ = beginning.partition("\n")
    if not beginning.startswith("{") or (is_whole and first_line.rstrip().endswith("}")):
        return True
    cursor = Cursor(text, encoding)
    cursor.buffer = beginning
    try:
        cursor.record()
    except ValueError:
        return True
    return "\n" not in cursor.raw


def _with_strings(records: Iterator[Record], text_field: str) -> Iterator[Record]:
    """If a file's first value is a string, its strings are documents."""
    first = list(islice(records, 1))
    if not (first and isinstance(first[0], _AString)):
        return chain(first, records)
    return ({text_field: one.text} if isinstance(one, _AString) else one for one in chain(first, records))


def unwrapped(whole: dict[str, Any], text_field: str) -> list[Record]:
    """The records of a file that is one object, such as {"version": 1, "data": [...]}, wherever in it they lie."""
    arrays: dict[str, list[Any]] = {}

    def gather(value: Any, path: str) -> None:
        if isinstance(value, dict) and lookup(value, text_field) is ABSENT:
            for name, item in value.items():
                gather(item, f"{path}.{name}")
        elif isinstance(value, list):
            arrays.setdefault(f"{path}[]", []).extend(value)
            for item in value:
                gather(item, f"{path}[]")

    gather(whole, "")
    paths = [path for path, items in arrays.items() if any(lookup(item, text_field) is not ABSENT for item in items)]
    if len(paths) > 1:
        raise UsageError(
            f"it has records at both {paths[0]!a:.100} and {paths[1]!a:.100}; save those that you want as JSON Lines, "
            "as jq -c does with such a path"
        )
    return list(map(checked, arrays[paths[0]])) if paths else [whole]


def _read_lines(file: Any, options: ReadOptions) -> Iterator[Record]:
    """msgspec parses a line faster than Python, but is stricter. So Python decides each line that it refuses."""
    is_utf8 = options.encoding == "utf-8"
    # Latin-1 maps bytes to characters one to one, so UTF-8 lines reach msgspec without being decoded first.
    carrier = "latin-1" if is_utf8 else "utf-8"
    for line in streams.bounded_lines(streams.decoded(file, carrier if is_utf8 else options.encoding)):
        if line is None:
            yield TOO_LARGE
            continue
        try:
            value = _parse_strictly(line.encode(carrier))
        except ValueError, RecursionError:
            line = line.encode(carrier).decode(errors="surrogateescape") if is_utf8 else line
            if line := line.strip(" \t\n\ufeff"):  # joining files leaves their BOMs in the middle
                yield _parsed(line) if streams.is_decodable(line) else streams.undecodable(options.encoding)
        else:
            yield value if type(value) is dict and len(line) <= 2 * MAX_NESTING else checked(value)


def _parsed(line: str) -> Record:
    if line == "[":
        return _AN_ARRAY
    try:
        value, end = _DECODER.raw_decode(line)
    except ValueError as error:
        problem = getattr(error, "msg", "a number is too long").removesuffix(" at").removesuffix(" starting")
        return BadRecord(f"broken JSON: {problem}")
    except RecursionError:
        return TOO_DEEP
    return checked(value) if end == len(line) else BadRecord("broken JSON: Extra data")


def checked(value: Any) -> Record:
    if isinstance(value, str):
        return _AString(NO_OBJECT, value)
    if not isinstance(value, dict):
        return _AN_ARRAY if isinstance(value, list) else BadRecord(NO_OBJECT)
    return TOO_DEEP if is_too_deep(value) else value


def read_values(cursor: Cursor) -> Iterator[Record]:
    """Nothing marks where the next record begins here, so broken JSON fails the file."""
    while cursor.peek():
        if not cursor.take("["):
            yield cursor.record()
        elif not cursor.take("]"):
            yield cursor.record()
            while cursor.take(","):
                yield cursor.record()
            if not cursor.take("]"):
                raise ValueError(f"the JSON array is cut off or lacks a comma after record {cursor.records - 1}")


class Cursor:
    """Reads one JSON value at a time, holding little more than that value."""

    def __init__(self, text: TextIO, encoding: str) -> None:
        self.text, self.encoding, self.buffer = text, encoding, ""
        self.at = self.records = self.read_since_record = 0
        self.raw = ""
        """The text of the latest record."""

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while True:
            self.at = _SPACE.match(self.buffer, self.at).end()  # type: ignore[union-attr]
            if self.at < len(self.buffer) or not self._read_more():
                return self.buffer[self.at : self.at + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self.at += found
        return found

    def record(self) -> Record:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self.buffer, self.at)
            except json.JSONDecodeError as error:
                # The buffer may end inside a string, or inside a word such as -Infinity.
                may_continue = error.msg.startswith("Unterminated") or error.pos > len(self.buffer) - 16
                if not (may_continue and self._read_more()):
                    raise ValueError(f"broken JSON in record {self.records}: {error.msg}") from None
            except RecursionError:
                raise ValueError(f"record {self.records} is {TOO_DEEP.reason}") from None
            else:
                # A number near the end may go on, as 1 does in 1e+5.
                if end < len(self.buffer) - 2 or not self._read_more():
                    self.raw, self.at = self.buffer[self.at : end], end
                    self.records, self.read_since_record = self.records + 1, 0
                    return checked(value) if streams.is_decodable(self.raw) else streams.undecodable(self.encoding)

    def _read_more(self) -> bool:
        if self.read_since_record >= streams.MAX_RECORD_CHARACTERS:
            raise ValueError(f"record {self.records} is {TOO_LARGE.reason}")
        more = self.text.read(max(len(self.buffer) - self.at, streams.CHUNK))
        self.read_since_record += len(more)
        if more:
            self.buffer, self.at = self.buffer[self.at :] + more, 0
        return bool(more)
