"""Sums that merge in any order, and the figures that follow from them."""

import math
from dataclasses import dataclass, field
from functools import cache
from statistics import NormalDist, fmean
from typing import Any

from pydantic import BaseModel

Interval = tuple[float | None, float | None]

LN2 = math.log(2)


class Figures(BaseModel):
    """The figures of a set of documents. None stands for a zero denominator or an overflow."""

    documents: int
    lossy_documents: int
    tokens: int
    bytes: int
    characters: int
    words: int
    nll: float
    nll_per_token: float | None
    nll_per_word: float | None
    perplexity: float | None
    word_perplexity: float | None
    byte_perplexity: float | None
    bits_per_byte: float | None
    bits_per_character: float | None
    nll_per_token_ci95: Interval | None
    perplexity_ci95: Interval | None
    bits_per_byte_ci95: Interval | None


class MacroAverage(BaseModel):
    """The unweighted mean over the groups of one field that have scored tokens."""

    groups: int
    bits_per_byte: float | None
    nll_per_token: float | None
    perplexity: float | None
    """The exponential of `nll_per_token`, which is the geometric mean of the groups' perplexities."""


@dataclass(frozen=True)
class Ratio:
    """value = sum(nll) / sum(size), over `count` independent documents."""

    value: float
    size: float
    count: int

    def covariance(self, other: Ratio, nll_nll: float, nll_size: float, size_nll: float, size_size: float) -> float:
        """sum(e * e'), where e = (nll - value * size) / sum(size) * sqrt(count / (count - 1)) for each document.

        The four arguments are sums over documents of this ratio's nll or size times the other's.
        """
        products = nll_nll - other.value * nll_size - self.value * size_nll + self.value * other.value * size_size
        return products * math.prod(math.sqrt(one.count / (one.count - 1)) / one.size for one in (self, other))


@dataclass(frozen=True)
class Sums:
    """Sums over documents. The products are what the variance of a ratio needs."""

    documents: int = 0
    scored_documents: int = 0
    lossy_documents: int = 0
    tokens: int = 0
    bytes: int = 0
    characters: int = 0
    words: int = 0
    nll: float = 0.0
    nll_squared: float = 0.0
    tokens_squared: float = 0.0
    bytes_squared: float = 0.0
    nll_times_tokens: float = 0.0
    nll_times_bytes: float = 0.0

    def __add__(self, other: Sums) -> Sums:
        return Sums(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    def figures(self) -> Figures:
        per_token, per_word = ratio_or_none(self.nll, self.tokens), ratio_or_none(self.nll, self.words)
        token_bars = self._interval(self.tokens, self.tokens_squared, self.nll_times_tokens)
        byte_bars = self._interval(self.bytes, self.bytes_squared, self.nll_times_bytes)
        counts: dict[str, Any] = {name: value for name, value in vars(self).items() if name in Figures.model_fields}
        return Figures(
            **counts,
            nll_per_token=per_token,
            nll_per_word=per_word,
            perplexity=exp_or_none(per_token),
            word_perplexity=exp_or_none(per_word),
            byte_perplexity=exp_or_none(ratio_or_none(self.nll, self.bytes)),
            bits_per_byte=ratio_or_none(self.nll, LN2 * self.bytes),
            bits_per_character=ratio_or_none(self.nll, LN2 * self.characters),
            nll_per_token_ci95=token_bars,
            perplexity_ci95=token_bars and (exp_or_none(token_bars[0]), exp_or_none(token_bars[1])),
            bits_per_byte_ci95=byte_bars and (byte_bars[0] / LN2, byte_bars[1] / LN2),
        )

    def _interval(self, size: int, size_squared: float, nll_times_size: float) -> tuple[float, float] | None:
        """The ratio estimator's interval for nll / size. Documents without a score carry no evidence."""
        if self.scored_documents < 2 or size == 0:
            return None
        ratio = Ratio(self.nll / size, size, self.scored_documents)
        variance = ratio.covariance(ratio, self.nll_squared, nll_times_size, nll_times_size, size_squared)
        margin = margin_95(variance, ratio.count)
        return max(ratio.value - margin, 0.0), ratio.value + margin


@dataclass
class Totals:
    """The sums of a corpus, and of each value of each field that it is grouped by."""

    total: Sums = Sums()
    groups: dict[str, dict[str, Sums]] = field(default_factory=dict)

    def add(self, other: Totals) -> None:
        self.total += other.total
        for name, values in other.groups.items():
            mine = self.groups.setdefault(name, {})
            for value, sums in values.items():
                mine[value] = mine[value] + sums if value in mine else sums

    def figures(self) -> GroupedFigures:
        groups = {
            name: {value: values[value].figures() for value in sorted(values)} for name, values in self.groups.items()
        }
        macro = {name: _macro_average(list(values.values())) for name, values in groups.items()}
        return GroupedFigures(total=self.total.figures(), groups=groups, macro=macro)


class GroupedFigures(BaseModel):
    total: Figures
    groups: dict[str, dict[str, Figures]]
    macro: dict[str, MacroAverage]


def margin_95(variance: float, count: int) -> float:
    return student_t_975(count - 1) * math.sqrt(max(variance, 0.0))


@cache
def student_t_975(freedom: int) -> float:
    """The 97.5% quantile, to nine digits. Importing scipy for it would cost a short launch a quarter of a second."""
    if freedom > 300:  # Fisher's expansion in 1 / freedom
        z = NormalDist().inv_cdf(0.975)
        terms = (
            z,
            (z**3 + z) / 4,
            (5 * z**5 + 16 * z**3 + 3 * z) / 96,
            (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        )
        return sum(term / freedom**power for power, term in enumerate(terms))

    # With t = sqrt(freedom) * tan(angle), the density of the angle is proportional to cos(angle) ** (freedom - 1).
    def integral(angle: float) -> float:
        sin, cos = math.sin(angle), math.cos(angle)
        area = angle if freedom % 2 else sin
        for power in range(3 - freedom % 2, freedom, 2):
            area = (cos ** (power - 1) * sin + (power - 1) * area) / power
        return area

    angle, target = 0.0, 0.95 * integral(math.pi / 2)
    for _ in range(10):  # Newton's method
        angle += (target - integral(angle)) / math.cos(angle) ** (freedom - 1)
    return math.sqrt(freedom) * math.tan(angle)


def _macro_average(groups: list[Figures]) -> MacroAverage:
    per_token = [group.nll_per_token for group in groups if group.nll_per_token is not None]
    per_byte = [group.bits_per_byte for group in groups if group.bits_per_byte is not None]
    mean = fmean(per_token) if per_token else None
    return MacroAverage(
        groups=len(per_token),
        bits_per_byte=fmean(per_byte) if per_byte else None,
        nll_per_token=mean,
        perplexity=exp_or_none(mean),
    )


def ratio_or_none(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator else None


def exp_or_none(power: float | None) -> float | None:
    try:
        return None if power is None else math.exp(power)
    except OverflowError:
        return None
