"""What a text's words show beside those of its neighbours in the file. This needs no dictionary, so it suits any
language that is written with spaces."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...arrays import Floats, Ints, offsets_of, ranges, segment_sums, starts_character
from .columns import mix, ratio

FIRST_WORDS = 24
# In bytes: the shortest word that may be two, the shortest that is suspect for its length, and the longest examined.
SHORTEST_JOINED, LONG_WORD, LONGEST_WORD = 5, 9, 24
KEY_BYTES = 8


class Words:
    """A word is a run of letters, whatever their case. All that is not ASCII counts as a letter."""

    def __init__(self, strings: pa.Array, neighbours: Ints) -> None:
        """`neighbours` numbers the stretches of texts that are compared with each other."""
        content = b"".join(strings.cast(pa.large_binary()).to_numpy(zero_copy_only=False))
        codes, sizes = np.frombuffer(content, np.uint8), pc.binary_length(strings).to_numpy()
        lower_case = np.append(codes | (codes < 0x80) * np.uint8(0x20), np.zeros(KEY_BYTES, np.uint8))
        is_letter = (codes >= 0x80) | ((lower_case >= ord("a")) & (lower_case <= ord("z")))[: len(codes)]
        continues = is_letter & np.roll(is_letter, 1)
        continues[offsets_of(sizes)[:-1][sizes > 0]] = False
        is_first, is_last = is_letter & ~continues, is_letter & ~np.roll(continues, -1)
        flags = is_letter & starts_character(content), is_first, ~is_letter & (codes != ord(" "))
        self.letters, self.counts, self.symbols = (segment_sums(one, sizes) for one in flags)  # [texts]

        self._kept = np.minimum(self.counts, FIRST_WORDS)  # [texts]
        kept = ranges(offsets_of(self.counts)[:-1], self._kept)
        self._starts = np.flatnonzero(is_first)[kept]  # [kept words], like all below
        self._lengths = np.flatnonzero(is_last)[kept] + 1 - self._starts
        self._texts = np.repeat(np.arange(len(sizes)), self._kept)
        self._stretches, self._follows_a_space = neighbours[self._texts], codes[self._starts - 1] == ord(" ")
        # Element i holds the eight bytes from place i on.
        self._packed = np.ndarray(len(codes), "<u8", lower_case.data, strides=(1,))
        self._keys = self._key(np.arange(len(kept)), 0, self._lengths)

    def joined(self) -> Floats:
        """The share of each text's words that look like two whose space was lost.

        No neighbour has such a word. But they have both of its parts, or often have one part of a long word.
        """
        usage = _Usage(self._keys, self._texts)
        words = np.flatnonzero((usage.of(self._keys) == 1) & (self._lengths >= SHORTEST_JOINED))
        cuts = np.minimum(self._lengths[words], LONGEST_WORD) - 3  # which leave two bytes or more on each side
        words, left = np.repeat(words, cuts), ranges(2, cuts)  # [possible cuts], like all below
        right = self._lengths[words] - left
        left_uses, right_uses = usage.of(self._key(words, 0, left)), usage.of(self._key(words, left, right))
        has_both = (left_uses > 0) & (right_uses > 0)
        has_one = ((left_uses > 1) & (left > 2) & (right > 3)) | ((right_uses > 1) & (right > 2) & (left > 3))
        joined = np.unique(words[has_both | (has_one & (left + right >= LONG_WORD))])
        return ratio(np.bincount(self._texts[joined], minlength=len(self._kept)), self._kept)

    def reversed_pairs(self) -> Floats:
        """Of each text's pairs of words that its neighbours also have, the share that they mostly have in reverse.

        "of the" is far commoner than "the of" until the words are shuffled. NaN for a text without such a pair.
        """
        texts, uses, reversed_uses = self._pairs
        lead = uses - 1 - reversed_uses
        reverse, either = (np.bincount(texts, flags, len(self._kept)) for flags in (lead < 0, lead != 0))
        return np.where(either > 0, ratio(reverse, either), np.nan)

    def stock_pairs(self, fewest: float) -> Floats:
        """The share of each text's pairs of words that so many neighbours have too. NaN for a text without a pair."""
        texts, uses, _ = self._pairs
        stock, pairs = (np.bincount(texts, flags, len(self._kept)) for flags in (uses > fewest, None))
        return np.where(pairs > 0, ratio(stock, pairs), np.nan)

    @cached_property
    def _pairs(self) -> tuple[Ints, Ints, Ints]:
        """For each two words in a row: their text, and how many texts have them in this order and in reverse."""
        seconds = np.flatnonzero((self._texts[1:] == self._texts[:-1]) & self._follows_a_space[1:]) + 1
        seconds = seconds[self._keys[seconds - 1] != self._keys[seconds]]
        first, second, texts = self._keys[seconds - 1], self._keys[seconds], self._texts[seconds]
        pairs = mix(first, second)
        usage = _Usage(pairs, texts)
        return texts, usage.of(pairs), usage.of(mix(second, first))

    def _key(self, words: Ints, offsets: Ints | int, lengths: Ints) -> Any:
        """A hash of a piece of each word, from its first eight bytes, its length and its stretch."""
        unused_bits = (8 * (KEY_BYTES - np.minimum(lengths, KEY_BYTES))).astype(np.uint64)
        letters = self._packed[self._starts[words] + offsets] << unused_bits >> unused_bits
        return mix(mix(letters), self._stretches[words] << 16 | lengths)


class _Usage:
    """In how many texts each key occurs."""

    def __init__(self, keys: Any, texts: Ints) -> None:
        coded = pa.array(keys).dictionary_encode()
        self._distinct, codes = coded.dictionary, coded.indices.to_numpy().astype(np.int64)
        pairs = np.sort(codes << 32 | texts)
        self._counts = np.append(np.bincount(pairs[np.diff(pairs, prepend=-1) != 0] >> 32), 0)

    def of(self, keys: Any) -> Ints:
        counts: Ints = self._counts[pc.index_in(keys, self._distinct).fill_null(-1).to_numpy()]
        return counts
