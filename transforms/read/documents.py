"""Turn records into documents, or say why they cannot be."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from ...schemas.errors import UsageError
from ...schemas.options import FieldOptions, ReadOptions
from ...schemas.tables import FILE_FIELD, FOLDER_FIELD, MISSING_GROUP, READ_DOCUMENTS, RECORD_BITS
from ..store.storage import explained
from .conversations import TOOLS_FIELD, BadConversationError, conversation_of
from .fields import ABSENT, field_paths, label, lookup, partitions
from .files import InputFile, Opener
from .formats import read_records
from .formats.streams import MAX_DOCUMENT_BYTES, MAX_USELESS_IN_A_ROW, TOO_LARGE, Record, is_decodable, undecodable
from .hints import hint_for

MAX_LABEL_CHARACTERS = 8192
MAX_GROUP_CHARACTERS = 1024
MAX_FIELDS_LISTED = 50
RECORDS_LISTED = 100


class Document(NamedTuple):
    """A row of `READ_DOCUMENTS`, with its text as UTF-8."""

    doc_key: int
    id: str
    source: str
    record: int
    text: bytes
    text_hash: str
    groups: list[tuple[str, str]]
    conversation: bytes | None = None
    """A `Conversation`, if the document has context. `text` is then all its contents, until it is tokenized."""


class Rejected(NamedTuple):
    source: str
    record: int
    reason: str


@dataclass
class FieldsSeen:
    """The fields that the records have, which tell a mistyped option from a few bad records."""

    wanted: set[str] = field(default_factory=set)
    """The fields named in the options that some record has."""
    others: set[str] = field(default_factory=set)
    """The fields of each file's first records."""

    def note(self, record: Record) -> None:
        if isinstance(record, dict) and len(self.others) < MAX_FIELDS_LISTED and not self.others.issuperset(record):
            self.others.update(path[:80] for path in islice(field_paths(record), MAX_FIELDS_LISTED))

    def add(self, other: FieldsSeen) -> None:
        self.wanted |= other.wanted
        self.others = set(sorted(self.others | other.others)[:MAX_FIELDS_LISTED])

    def require(self, flag: str, name: str) -> None:
        if name in self.wanted or not (self.others or self.wanted):  # without any record, other checks fail
            return
        found = ", ".join(sorted(self.others)) + (hint_for(self.others) if flag == "--text-field" else "")
        # Files that are carried over were not read, so their other fields are unknown.
        raise UsageError(f"{flag} {name}: no record has that field" + (f"; found: {found}" if found else ""))

    def require_labels(self, options: FieldOptions) -> None:
        for name in options.prompt_field:
            self.require("--prompt-field", name)
        if options.id_field is not None:
            self.require("--id-field", options.id_field)
        for name in options.group_by:
            self.require("--group-by", name)


def read_documents(
    file: InputFile, opener: Opener, options: ReadOptions, seen: FieldsSeen
) -> Iterator[Document | Rejected | None]:
    """One item for each record of a file. None stands for a document that the sample leaves out."""
    last_good, convert = -1, document_maker(file.source, file.number, options, seen, options.sample, file.folder)
    try:
        with explained(f"read {file.source}"), opener() as stream:
            for number, record in enumerate(read_records(stream, file.source, options)):
                if number < RECORDS_LISTED:
                    seen.note(record)
                elif number >> RECORD_BITS:
                    raise ValueError(f"it has more than 2^{RECORD_BITS} records")
                item = convert(record, number)
                if type(item) is not Rejected:
                    last_good = number
                elif number - last_good > MAX_USELESS_IN_A_ROW:
                    raise ValueError(f"more than {MAX_USELESS_IN_A_ROW:,} records in a row are bad: {item.reason}")
                yield item
    except UsageError as error:
        raise UsageError(f"{file.source}: {error}") from None


def document_maker(
    source: str,
    file_number: int,
    options: FieldOptions,
    seen: FieldsSeen,
    sample: float | None = None,
    folder: str = "",
) -> Callable[[Record, int], Document | Rejected | None]:
    """A function from one file's record and its number to a document. What all records share is settled once."""
    text_field, id_field, group_by = options.text_field, options.id_field or "id", options.group_by
    first_key, found = file_number << RECORD_BITS, seen.wanted.add
    encoding = getattr(options, "encoding", "utf-8")
    may_have_context, inherited = options.chat or bool(options.prompt_field), dict[str, Any]()

    def with_context(record: dict[str, Any], text: Any) -> tuple[bytes, str, bytes] | None:
        prompts = [lookup(record, name) for name in options.prompt_field]
        prompts = [prompt.decode(encoding) if isinstance(prompt, bytes) else prompt for prompt in prompts]
        seen.wanted.update(name for name, one in zip(options.prompt_field, prompts, strict=True) if one is not ABSENT)
        if prompts and all(prompt is ABSENT for prompt in prompts):
            raise BadConversationError(f"no field {options.prompt_field[0]!r}")
        whole = conversation_of(prompts, text, record.get(TOOLS_FIELD), chat=options.chat)
        return whole and (whole.joined().encode(), whole.hash(), whole.to_bytes())

    def labelled(record: dict[str, Any], name: str, max_characters: int) -> str | None:
        value = record[name] if name in record else lookup(record, name)
        if value is ABSENT:
            if name not in inherited:
                inherited[name] = _field_of_the_path(name, source, folder, is_group=name in group_by)
            if (value := inherited[name]) is ABSENT:
                return None
        found(name)
        text = value if type(value) is str else label(value)
        if text and (len(text) > max_characters or not (text.isascii() or is_decodable(text))):
            kind = "an id" if max_characters == MAX_LABEL_CHARACTERS else "a group"
            raise _BadLabelError(f"{kind} with a lone surrogate or over {max_characters} characters")
        return text

    def convert(record: Record, number: int) -> Document | Rejected | None:
        if not isinstance(record, dict):
            return Rejected(source, number, record.reason)
        text = record[text_field] if text_field in record else lookup(record, text_field)
        if text is ABSENT:
            return Rejected(source, number, f"no field {text_field!r}")
        found(text_field)
        if text is None:
            return Rejected(source, number, "the text is null")
        try:
            if type(text) is bytes:  # some writers of Parquet do not mark their strings as such
                text = text.decode(encoding)
            if (may_have_context or not isinstance(text, str)) and (laid_out := with_context(record, text)):
                content, text_hash, conversation = laid_out
            else:
                content, conversation = text.encode(), None
                text_hash = xxh3_128_hexdigest(content)
            if len(conversation or content) > MAX_DOCUMENT_BYTES:
                return Rejected(source, number, TOO_LARGE.reason)
            own_id, groups = labelled(record, id_field, MAX_LABEL_CHARACTERS), []
            for name in group_by:
                groups.append((name, labelled(record, name, MAX_GROUP_CHARACTERS) or MISSING_GROUP))
        except UnicodeDecodeError:
            return Rejected(source, number, undecodable(encoding).reason)
        except UnicodeEncodeError:
            return Rejected(source, number, "a lone surrogate in the text")
        except (_BadLabelError, BadConversationError) as error:
            return Rejected(source, number, str(error))
        if sample is not None and xxh3_64_intdigest(own_id.encode() if own_id else content) >= sample * 2**64:
            return None
        own_id = own_id or f"{source}#{number}"
        row = first_key | number, own_id, source, number, content, text_hash, groups, conversation
        return tuple.__new__(Document, row)  # Document(*row) takes twice as long

    return convert


def _field_of_the_path(name: str, source: str, folder: str, *, is_group: bool) -> Any:
    """For a record that lacks the field. A partition gives no id, since all of its records would share it."""
    if is_group and "=" in folder and (value := lookup(partitions(folder), name)) is not ABSENT:
        return value
    return {"source": source, FILE_FIELD: source, FOLDER_FIELD: folder or "."}.get(name, ABSENT)


class _BadLabelError(Exception):
    pass


def documents_table(documents: Sequence[Document]) -> pa.Table:
    """`READ_DOCUMENTS`, and `conversation` if any document has context."""
    *columns, conversations = zip(*documents, strict=True) if documents else [()] * len(Document._fields)
    # Arrow need not check the texts again, since Python encoded them.
    arrays = [
        pa.array(column, pa.large_binary()).view(kind) if kind == pa.large_string() else pa.array(column, kind)
        for column, kind in zip(columns, READ_DOCUMENTS.types, strict=True)
    ]
    table = pa.Table.from_arrays(arrays, schema=READ_DOCUMENTS)
    return (
        table.append_column("conversation", pa.array(conversations, pa.large_binary())) if any(conversations) else table
    )
