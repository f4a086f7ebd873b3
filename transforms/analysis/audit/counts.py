"""Tests of counts that the summaries give: the sizes of the groups, and the rejected records."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from scipy import stats

from ....schemas.audit import Finding, Kind
from ....schemas.documents import TextCounts
from ....schemas.summary import Summary
from .columns import digest
from .drift_tests import FEWEST_SHOWING
from .inspection import FAMILIES, Rules
from .reference import Count, OpenFinding

LEAST_SHARE_CHANGED = 0.01

Group = tuple[str | None, str | None]
"""A field and its value."""
CORPUS: Group = None, None


class Sizes(NamedTuple):
    documents: Counter[Group]
    rejected: int
    sample: float

    @classmethod
    def of(cls, summary: Summary) -> Sizes:
        documents = Counter({CORPUS: summary.total.documents})
        for field, groups in summary.groups.items():
            documents.update({(field, value): figures.documents for value, figures in groups.items()})
        return cls(documents, summary.rejected, summary.sample or 1)

    def of_group(self, group: Group) -> Count:
        return Count(count=self.documents[group], whole=self.documents[CORPUS], sample=self.sample)

    def of_rejected(self) -> Count:
        # A sample thins the documents, but not the rejected records.
        return Count(count=self.rejected, whole=self.rejected + round(self.documents[CORPUS] / self.sample), sample=1)


class Change(NamedTuple):
    kind: Kind
    before: float
    now: float
    documents: int
    p_value: float
    message: str
    is_notice: bool = False


@dataclass
class CountTests:
    before: Sizes
    now: Sizes
    texts: TextCounts
    rules: Rules
    run: str
    tests: int = 0

    def judge(self, earlier: list[OpenFinding]) -> tuple[list[OpenFinding], list[Finding]]:
        """The findings that are open, and the notices. An open finding is held against the count from before it."""
        still_open = {(one.finding.field, one.finding.group, one.finding.kind == "rejected"): one for one in earlier}
        groups = {key for key in self.before.documents | self.now.documents if key[0] in self.rules.fields}
        keys = {(*group, False) for group in (*groups, CORPUS)} | {(*CORPUS, True)}
        changes = []
        for field, value, is_rejected in sorted(
            keys | {key for key in still_open if key[0] in self.rules.fields}, key=str
        ):
            old = still_open.get((field, value, is_rejected))
            if is_rejected:
                usual = old.usual if old and old.usual else self.before.of_rejected()
                found = self._rejected(usual, old.finding if old else None)
            else:
                usual = old.usual if old and old.usual else self.before.of_group((field, value))
                found = self._resized(usual, self.now.of_group((field, value)), is_open=old is not None)
            if change := min(found, key=lambda one: (one.is_notice, one.p_value), default=None):
                changes.append((field, value, change, usual, old))

        findings, notices = [], []
        for field, value, change, usual, old in changes:
            p_value = min(change.p_value * self.tests * FAMILIES, 1)
            named = {"id": digest(self.run, field, value, change.kind), "p_value": p_value}
            if old and not change.is_notice:
                named = old.finding.model_dump(include={"id", "p_value", "since", "documents"})
            elif p_value > self.rules.limits.false_alarms:
                continue
            finding = Finding.model_validate(change._asdict() | {"field": field, "group": value} | named)
            notices.append(finding) if change.is_notice else findings.append(OpenFinding(finding=finding, usual=usual))
        # What a group's loss explains need not be said of the corpus too.
        if any(one.finding.field and one.finding.now < one.finding.before for one in findings):
            findings = [one for one in findings if one.finding.field or one.finding.kind == "rejected"]
        return findings, notices

    def _resized(self, before: Count, now: Count, *, is_open: bool) -> Iterator[Change]:
        limits, sampled = self.rules.limits, now.sample / before.sample
        then, tonight = before.count, now.count
        share_before, share_now = then / max(before.whole, 1), tonight / max(now.whole, 1)
        if max(share_before, share_now) < limits.min_share:
            return
        self.tests += 2
        difference = abs(tonight - then)
        # A feed that is all new each night may vary in size. Elsewhere a loss is an event, even if all shares hold.
        kept = tonight / sampled / then if then else 1
        if (is_open or self.texts.unchanged > self.texts.added) and kept < 1 and 1 - kept >= limits.min_resize:
            p_value = stats.binom.cdf(tonight, then + tonight, sampled / (1 + sampled))
            message = f"{'shrank' if tonight else 'vanished'}, from {then:,} documents to {tonight:,}"
            yield Change("resized" if tonight else "vanished", 1, kept, difference, p_value, message)

        # When one group grows, the others' shares shrink, although nothing has happened to them.
        has_grown, moved = share_now > share_before, abs(share_now - share_before)
        is_resized = (tonight / sampled - then) * (1 if has_grown else -1) >= limits.min_resize * then
        if is_resized and moved >= max(limits.min_share, 0 if has_grown else limits.min_resize * share_before) > 0:
            table = [[one.count, one.whole - one.count] for one in (before, now)]
            kind: Kind = "resized" if then and tonight else "new" if tonight else "vanished"
            word = kind if kind != "resized" else "grew" if has_grown else "shrank"
            message = f"{word}, from {then:,} documents ({share_before:.1%}) to {tonight:,} ({share_now:.1%})"
            is_notice = has_grown and share_now < max(2, 1 + limits.min_resize) * share_before
            p_value = stats.fisher_exact(table).pvalue
            yield Change(kind, share_before, share_now, difference, p_value, message, is_notice)

    def _rejected(self, before: Count, old: Finding | None) -> Iterator[Change]:
        """In the whole run, and the surplus among what was added. They have no text to tell them apart."""
        now, share_before = self.now.of_rejected(), before.count / max(before.whole, 1)
        excess = round(now.count - share_before * now.whole)
        if old:
            if 3 * excess >= old.documents:
                yield Change("rejected", old.before, old.now, excess, old.p_value, old.message)
            return
        surplus = max(now.count - before.count, 0)
        # Such records also replace others, so a night that adds no text has still changed a few.
        changed = max(surplus + round(self.texts.added / self.now.sample), round(LEAST_SHARE_CHANGED * now.whole))
        self.tests += 2
        for count, whole, what in ((now.count, now.whole, "records"), (surplus, changed, "new records")):
            share = count / max(whole, 1)
            if share - share_before >= max(self.rules.limits.min_share, FEWEST_SHOWING / max(whole, 1)):
                p_value = stats.hypergeom.sf(count - 1, before.whole + whole, before.count + count, whole)
                message = f"{count:,} of {whole:,} {what} ({share:.1%}, against {share_before:.1%}) were rejected"
                yield Change("rejected", share_before, share, max(excess, 1), p_value, message)
