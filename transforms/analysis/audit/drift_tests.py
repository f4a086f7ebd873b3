"""The two tests: whether one file has much of a symptom, and whether most files of a group have a little more."""

from collections.abc import Iterator
from math import log
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from ....schemas.options import AuditLimits
from ...arrays import Flags, Floats, Ints
from .columns import column, encode, joint_codes, largest_by, owners_of, ratio, sums_by
from .norm import FEWEST_TEXTS, Norm
from .symptoms import SYMPTOMS

FEWEST_SHOWING, FEWEST_TESTED, FEWEST_PIECES = 5, 20, 5
FREEDOM_OF_CHANCE = 500
SHORT_FILE = 40
"""A file of fewer texts may well be one list or one passage, so it needs a larger change."""
TEXTS_ON_A_TOPIC = 100
"""A longer file is taken to hold several topics, whose oddities average out."""
TOPIC_SHIFT = 0.08
"""How far a file is taken to differ by its topic, until the reference has several files to show that."""
LIKE_AN_OLD_FILE, LIKE_THE_ACCEPTED = 0.85, 0.5
"""A change is no news if a file of the reference shows this share of it, or if texts that were accepted do."""
FEWEST_EVEN_PIECES, EVEN_SHIFT = 15, log(1.35)
"""Where so many pieces of the reference score alike, a file needs only this change, plus four times their spread."""
LEAST_REACH = 0.75
"""A symptom is spread over a group if it reaches this share of the pieces that it would reach at random."""
NOTICE = 0.75
"""A file with this share of a finding's change is a notice."""

IN_A_FILE, IN_A_GROUP = np.array([(one.in_a_file, one.in_a_group) for one in SYMPTOMS]).T
IS_SHARE, IS_GRAVE, IS_SCORE = np.array([(not one.sign, one.is_grave, one.kind == "mean") for one in SYMPTOMS]).T
IS_RATIO = np.array([one.is_ratio for one in SYMPTOMS])


class Difference(NamedTuple):
    rows: Ints
    symptom: int
    p_value: float
    is_notice: bool


class Means(NamedTuple):
    """Of sets of texts, such as files or groups. Each array is [sets, symptoms]."""

    texts: Floats
    means: Floats
    chance: Floats
    """The variance of the mean, if the texts were independent."""
    scatter: Floats
    """The same, as the set's pieces show it. It is large if a few of them account for the mean."""
    pieces: Floats
    """How many of equal size would weigh the same."""

    @classmethod
    def of(cls, values: Floats, sets: Ints, size: int, pieces: Ints | None = None) -> Means:
        cells, is_known = joint_codes(sets, sets if pieces is None else pieces), ~np.isnan(values)
        owners, values = owners_of(cells, sets), np.where(is_known, values, 0)
        counts, sums = (sums_by(cells, one, len(owners)) for one in (is_known, values))
        texts = sums_by(owners, counts, size)
        means = ratio(sums_by(owners, sums, size), texts)
        chance = ratio(np.maximum(sums_by(sets, values**2, size) - texts * means**2, 0), texts * (texts - 1))
        squares = sums_by(owners, counts**2, size)
        scatter = ratio(sums_by(owners, (sums - counts * means[owners]) ** 2, size), texts**2 - squares)
        return cls(texts, means, chance, scatter, ratio(texts**2, squares))

    @property
    def excess(self) -> Floats:
        """The scatter that is clearly more than chance."""
        return np.maximum(self.scatter - 1.5 * self.chance, 0)

    @property
    def between(self) -> Floats:
        """The variance of a piece's own level."""
        return np.maximum(self.scatter - self.chance, 0) * self.pieces

    @property
    def firm(self) -> Floats:
        """The mean less its standard error, so that a small file needs more."""
        return np.where(self.texts >= FEWEST_SHOWING, self.means - np.sqrt(self.chance), 0)


class DriftTests:
    """Each text is held against its own group, so a set of them may span groups."""

    def __init__(self, norm: Norm, limits: AuditLimits, looks: int) -> None:
        """`looks` is the number of calls like those below that share the night's chance of a false alarm."""
        self.norm, self.limits, self.looks, self.count = norm, limits, looks, 0
        old, groups = norm.old, norm.groups[norm.old]
        self.usual = Means.of(norm.values[old], groups, norm.size, norm.pieces[old])
        self.shifts = norm.values - np.where(self.usual.texts >= FEWEST_TEXTS, self.usual.means, np.nan)[norm.groups]
        self.farthest = self._farthest(old, norm.pieces[old], groups, FEWEST_TEXTS)
        accepted = old[column(norm.texts, "accepted")[old]]
        findings = encode(norm.texts["finding"].take(accepted))[0]
        self.accepted = self._farthest(accepted, findings, norm.groups[accepted], 1) / LIKE_THE_ACCEPTED

    def _farthest(self, rows: Ints, sets: Ints, groups: Ints, fewest: int) -> Floats:
        """[groups, symptoms]: the largest shift of any set of these rows of the reference."""
        sets = joint_codes(groups, sets)
        owners = owners_of(sets, groups)
        own = Means.of(self.shifts[rows], sets, len(owners))
        return largest_by(owners, own.firm * (own.texts >= fewest), self.norm.size)

    def _tested(self, rows: Ints, sets: Ints) -> tuple[Means, Any]:
        """The sets' shifts, and [sets, groups], the share of each set that lies in each group."""
        shape = sets.max(initial=-1) + 1, self.norm.size
        weights = sparse.csr_array((1 / np.bincount(sets)[sets], (sets, self.norm.groups[rows])), shape)
        return Means.of(self.shifts[rows], sets, shape[0], self.norm.pieces[rows]), weights

    def in_files(self, rows: Ints, sets: Ints, *, span_groups: bool = False) -> Iterator[Difference]:
        """A file needs a large change, beyond that of every file in the reference."""
        norm, old, sets = self.norm, self.norm.old, joint_codes(sets, sets)
        tested, weights = self._tested(rows, sets)
        usual, known = weights @ self.usual.means, weights @ self.usual.texts
        farthest = weights @ self.farthest
        if span_groups:
            farthest = np.maximum(farthest, self._farthest(old, norm.files[old], 0 * old, FEWEST_TEXTS)[0])

        # The fewer pieces the reference has, the more its own topics weigh in what seems usual.
        needed = IN_A_FILE * np.where(IS_RATIO, np.sqrt(1 + weights**2 @ ratio(1, self.usual.pieces)), 1)
        is_even = IS_SCORE & (weights @ self.usual.pieces >= FEWEST_EVEN_PIECES)
        needed = np.where(is_even, np.minimum(needed, EVEN_SHIFT + 4 * np.sqrt(weights @ self.usual.between)), needed)
        for_a_long_file = np.sqrt(TEXTS_ON_A_TOPIC / np.maximum(tested.texts, TEXTS_ON_A_TOPIC))
        for_a_short_file = np.maximum(ratio(SHORT_FILE, tested.texts), 1) ** 0.25
        needed *= np.where(IS_GRAVE, for_a_long_file, for_a_short_file)
        # A group may mix kinds of text that lie far apart, so a file has to lie well beyond the nearest kind too.
        needed = np.maximum(np.maximum(needed, self._least()), np.where(IS_RATIO, farthest + 0.6 * needed, 0))
        sizes = tested.firm / needed
        sizes *= tested.means > np.maximum(farthest / LIKE_AN_OLD_FILE, weights @ self.accepted)
        sizes *= _meet(usual + tested.means, [one.presupposes for one in SYMPTOMS])

        showing = np.rint(tested.texts * (usual + tested.means))
        binomial = special.betainc(showing, tested.texts - showing + 1, (usual * known + 1) / (known + 2))
        normal = special.ndtr(-tested.means / np.sqrt(tested.chance + weights**2 @ self.usual.chance + 1e-12))
        is_tested = (tested.texts >= np.where(IS_GRAVE, FEWEST_SHOWING, FEWEST_TESTED)) & np.isfinite(IN_A_FILE)
        sizes *= _has_multiplied(tested, usual, 2) & _is_backed(tested)
        return self._differences(rows, sets, sizes, np.where(IS_SHARE, binomial, normal), is_tested, NOTICE)

    def in_groups(self, rows: Ints, sets: Ints) -> Iterator[Difference]:
        """A group needs only a small change, but across its pieces: Welch's t-test, with a piece as one observation."""
        norm, old, sets = self.norm, self.norm.old, joint_codes(sets, sets)
        tested, weights = self._tested(rows, sets)
        # The pieces of one file share what sets it apart, so how far the reference's files differ counts too.
        # A file that is many times as long as those counts as so many of them.
        documents, cells = column(norm.texts, "weight")[:, None], joint_codes(sets, norm.files[rows])
        owners, lengths = owners_of(cells, sets), np.bincount(cells, documents[rows, 0])[:, None]
        by_file = Means.of(norm.values[old], norm.groups[old], norm.size, norm.files[old])
        usual_length = weights @ ratio(sums_by(norm.groups[old], documents[old], norm.size), by_file.pieces)
        total, between = sums_by(owners, lengths, weights.shape[0]), weights @ by_file.between
        share_of_a_file = sums_by(owners, lengths * np.minimum(lengths, usual_length[owners]), len(total)) / total**2
        of_files = (between + ~IS_SHARE * TOPIC_SHIFT**2 * (weights @ ratio(1, by_file.pieces))) * share_of_a_file

        # The variance has a part that chance gives, and on each side one that has to be estimated from few pieces.
        chance = tested.chance + weights**2 @ self.usual.chance + 1e-12
        now, before = np.maximum(tested.excess, of_files), weights**2 @ self.usual.excess
        freedom = (np.maximum(one - 1, 1) for one in (tested.pieces, (weights > 0) @ self.usual.pieces))
        doubt = (
            sum(part**2 / one for part, one in zip((now, before), freedom, strict=True)) + chance**2 / FREEDOM_OF_CHANCE
        )
        variance = chance + now + before
        p_values = special.stdtr(variance**2 / doubt, -tested.means / np.sqrt(variance))

        # Healthy files differ by topic. So a measure has to move further than a typical file's does, and further than
        # the choice of a few topics could explain, on either side. New files often share theirs, so they count as half.
        scarcity = weights**2 @ ratio(1, self.usual.pieces) + ratio(2, tested.pieces)
        by_topic = np.maximum(np.sqrt(between), 3 * TOPIC_SHIFT * np.sqrt(scarcity))
        needed = np.maximum(np.maximum(IN_A_GROUP, self._least()), ~IS_SHARE * by_topic)
        # Where healthy texts have a symptom too, another mix of topics can double it.
        factors = np.where(IS_GRAVE, 2, 3)
        sizes = (
            tested.means / needed * _has_multiplied(tested, weights @ self.usual.means, factors) * _is_backed(tested)
        )
        sizes *= IS_GRAVE | ~IS_SHARE | self._is_spread(rows, sets)
        # A file or two of a kind that is rare in the reference, and far from the rest, is nothing new.
        rare = weights @ (self.farthest * (self.farthest > IN_A_FILE / 2))
        rare[np.bincount(owners) >= FEWEST_PIECES] = 0
        sizes *= tested.means > np.maximum(rare / LIKE_AN_OLD_FILE, weights @ self.accepted)
        is_tested = (tested.texts >= FEWEST_TESTED) & (tested.pieces.round() >= FEWEST_PIECES) & np.isfinite(IN_A_GROUP)
        return self._differences(rows, sets, sizes, p_values, is_tested, 1)

    def _is_spread(self, rows: Ints, sets: Ints) -> Flags:
        """[sets, symptoms]. What comes with some topics, such as code in lower case, gathers in few pieces."""
        values, cells = self.norm.values[rows], joint_codes(sets, self.norm.pieces[rows])
        owners, size = owners_of(cells, sets), sets.max(initial=-1) + 1
        texts, showing = (sums_by(cells, flags * 1.0, len(owners)) for flags in (~np.isnan(values), values > 0))
        share = ratio(sums_by(owners, showing, size), sums_by(owners, texts, size))
        at_random = sums_by(owners, 1 - (1 - share[owners]) ** texts, size)
        is_spread: Flags = sums_by(owners, np.sign(showing), size) >= LEAST_REACH * at_random
        return is_spread

    def _least(self) -> Floats:
        return np.where(IS_SHARE, self.limits.min_share, np.log1p(self.limits.min_shift)) + 1e-9

    def _differences(
        self, rows: Ints, sets: Ints, sizes: Floats, p_values: Floats, is_tested: Flags, least: float
    ) -> Iterator[Difference]:
        """`sizes` are the changes as multiples of what a finding needs. Bonferroni's bound covers all the tests."""
        self.count += int(is_tested.sum())
        p_values = p_values * is_tested.sum() * self.looks
        sizes = np.where(is_tested & (p_values <= self.limits.false_alarms), sizes, 0)
        found, order = np.flatnonzero((sizes >= least).any(axis=1)), np.argsort(sets, kind="stable")
        for one, start, end in zip(found, *np.searchsorted(sets[order], [found, found + 1]), strict=True):
            symptom = int(np.minimum(sizes[one], 1).argmax())
            yield Difference(
                rows[order[start:end]], symptom, float(p_values[one, symptom]), bool(sizes[one, symptom] < 1)
            )


def _has_multiplied(tested: Means, usual: Floats, factors: Ints | int) -> Flags:
    """A share has to rise by some texts, and by a factor. That is in odds, so that a large share can do so too."""
    now = usual + tested.means
    has_risen = (tested.means * tested.texts).round() >= FEWEST_SHOWING
    has_multiplied: Flags = ~IS_SHARE | (has_risen & (now * (1 - usual) >= factors * usual * (1 - now)))
    return has_multiplied


def _is_backed(tested: Means) -> Flags:
    return _meet(tested.means, [one.backed_by for one in SYMPTOMS])


def _meet(values: Floats, conditions: list[tuple[str, float] | None]) -> Flags:
    """[sets, symptoms] Whether each symptom's condition, a measure and its least value, holds or is absent."""
    measures, is_met = [one.measure for one in SYMPTOMS], np.ones(values.shape, bool)
    for place, condition in enumerate(conditions):
        if condition:
            measure, least = condition
            is_met[:, place] = values[:, measures.index(measure)] >= least
    return is_met
