"""Text files: one document for each file, or for each line."""

import io
from collections.abc import Iterator
from typing import Any

from ....schemas.options import ReadOptions
from . import streams
from .streams import MAX_DOCUMENT_BYTES, TOO_LARGE, Record

USUAL_CHARACTERS = 1 << 16


def read_whole(file: Any, options: ReadOptions) -> Iterator[Record]:
    if type(file) is io.BytesIO and options.encoding == "utf-8" and len(file.getvalue()) < USUAL_CHARACTERS:
        text = streams.decoded_utf8(file.getvalue())
    else:
        stream = streams.decoded(file, options.encoding)
        text = stream.read(USUAL_CHARACTERS)
        if len(text) == USUAL_CHARACTERS:  # read(n) allocates n bytes, so ask for the limit only if the file is large
            text += stream.read(MAX_DOCUMENT_BYTES + 1 - len(text))
    yield _record(text, options)


def read_lines(file: Any, options: ReadOptions) -> Iterator[Record]:
    for line in streams.bounded_lines(streams.decoded(file, options.encoding)):
        if line is None:
            yield TOO_LARGE
        elif not line.isspace():
            yield _record(line.removesuffix("\n"), options)


def _record(text: str, options: ReadOptions) -> Record:
    return {options.text_field: text} if streams.is_decodable(text) else streams.undecodable(options.encoding)
