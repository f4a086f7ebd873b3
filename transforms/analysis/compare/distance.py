"""How unlike two sets of texts are in the tokens that they use.

    distance = sum(w * (p - q)^2) / sum(w * (p^2 + q^2)),   w = 1 / ((p + q) / 2 + RARE_SHARE)

p and q are a token type's shares on the two sides. This is Morisita's dissimilarity, weighted as chi-squared is so
that the commonest words do not decide alone. It is 0 for the same distribution, and 1 where no token is shared.

A small sample differs from its own source by chance, so it looks far away under Jensen-Shannon's divergence. But p^2,
q^2 and pq are each the chance that two tokens are of one type, and counting only the pairs of tokens from two
different texts estimates that without bias, at any size.
"""

from typing import NamedTuple, Self

import numpy as np

from ...arrays import Floats, Ints

RARE_SHARE = 0.003
"""Token types rarer than this weigh about the same, since a small sample cannot tell how rare they are."""
TOKEN_BITS = 23
TEXT_BITS = 63 - TOKEN_BITS


class Counts(NamedTuple):
    keys: Ints
    """Distinct, and in order."""
    counts: Floats

    @classmethod
    def of(cls, values: Ints) -> Self:
        keys, counts = np.unique(values, return_counts=True)
        return cls(keys, counts.astype(np.float64))

    def at(self, keys: Ints) -> Floats:
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.counts[places], 0)


class TokenSample(NamedTuple):
    """Some tokens of one side, counted in three ways."""

    types: Counts
    texts: Counts
    types_in_texts: Counts

    @classmethod
    def of(cls, texts: Ints, token_ids: Ints) -> Self:
        """For each token: `TEXT_BITS` of its text's hash, and its id."""
        return cls(Counts.of(token_ids), Counts.of(texts), Counts.of(texts << TOKEN_BITS | token_ids))


def distance(a: TokenSample | None, b: TokenSample | None) -> float | None:
    if a is None or b is None:
        return None
    types = np.union1d(a.types.keys, b.types.keys)
    p, q = (side.types.at(types) / side.types.counts.sum() for side in (a, b))
    weights = 1 / ((p + q) / 2 + RARE_SHARE)
    smaller, larger = sorted((a, b), key=lambda side: len(side.types_in_texts.keys))
    squares = weights @ (_match_chances(a, a, types) + _match_chances(b, b, types))
    products = weights @ _match_chances(smaller, larger, types)
    return float(np.clip(1 - 2 * products / squares, 0, 1)) if squares else None


def _match_chances(a: TokenSample, b: TokenSample, types: Ints) -> Floats:
    """For each of `types`, the chance that a token of `a` and a token of another text in `b` are both of it."""
    matches, pairs = a.types.at(types) * b.types.at(types), a.types.counts.sum() * b.types.counts.sum()
    pairs_within = a.texts.counts @ b.texts.at(a.texts.keys)
    if pairs_within < pairs:
        keys, counts = a.types_in_texts
        places = np.searchsorted(types, keys & ((1 << TOKEN_BITS) - 1))
        matches_within = np.bincount(places, counts * b.types_in_texts.at(keys), len(types))
    else:  # There is only one text, so only the pairs of a token with itself can be left out.
        matches_within = np.sqrt(matches)
        pairs_within = np.sqrt(pairs)
    chances: Floats = (matches - matches_within) / np.maximum(pairs - pairs_within, 1)
    return chances
