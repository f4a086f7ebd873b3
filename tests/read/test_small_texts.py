import io
import itertools

from corpusppl.transforms.read.formats import streams

PIECES = [b"\xef\xbb\xbf", b"\r", b"\n", b"a", "é".encode(), b"\xc3", b"\xff"]


def test_a_small_file_is_decoded_as_a_large_one_is():
    for length in range(5):
        for content in map(b"".join, itertools.product(PIECES, repeat=length)):
            assert streams.decoded_utf8(content) == streams.decoded(io.BytesIO(content), "utf-8").read()
