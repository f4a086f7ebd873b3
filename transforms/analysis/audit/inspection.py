"""Test the files in one batch of new parts, and keep a sample of the texts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ....schemas.options import AuditLimits
from ...arrays import Flags, Ints
from .changes import NO_ROW, Turnover
from .columns import column, digest, encode, is_among, with_columns
from .drift_tests import Difference, DriftTests
from .measures import group_column
from .norm import Norm
from .reference import NO_FINDING, Reference, deliveries, trim, with_history
from .symptoms import OUTLIER_DEVIATIONS

OUTLIERS_NAMED = 5
FAMILIES = 4
"""Files, groups, slow drift and counts each get this share of the false alarms."""


class Rules(NamedTuple):
    limits: AuditLimits
    fields: Sequence[str]
    """Those that both runs are grouped by."""
    sampled_fields: Sequence[str]
    """Those of the run."""

    @property
    def groupings(self) -> Sequence[str | None]:
        return self.fields or [None]


class Fault(NamedTuple):
    """The files of one group that have the same symptom share a fault. Its texts are marked with its digest."""

    field: str | None
    group: str | None
    symptom: int
    is_notice: bool


class Extreme(NamedTuple):
    deviations: float
    group: str | None
    part: str
    doc_key: int


@dataclass
class Inspection:
    """Those of the batches add up to the run's, and stay bounded."""

    sampled_fields: Sequence[str] = ()
    arrived: list[pa.Table] = field(default_factory=list)
    moved: list[pa.Table] = field(default_factory=list)
    """The places of the reference's texts that are now in new parts."""
    turnover: Turnover = field(default_factory=Turnover)
    faults: dict[Fault, float] = field(default_factory=dict)
    """With their p-values."""
    tests: int = 0
    outliers: dict[int, int] = field(default_factory=lambda: {1: 0, -1: 0})
    extremes: dict[int, list[Extreme]] = field(default_factory=lambda: {1: [], -1: []})

    def add(self, other: Inspection) -> None:
        self.sampled_fields = self.sampled_fields or other.sampled_fields
        if other.arrived:
            self.arrived = [trim(pa.concat_tables(self.arrived + other.arrived), self.sampled_fields)]
        self.moved += other.moved
        self.turnover.add(other.turnover)
        self.tests += other.tests
        for fault, p_value in other.faults.items():
            self.faults[fault] = min(p_value, self.faults.get(fault, 1))
        for sign, extremes in self.extremes.items():
            self.outliers[sign] += other.outliers[sign]
            extremes[:] = sorted(extremes + other.extremes[sign], reverse=sign > 0)[:OUTLIERS_NAMED]


def mark(texts: pa.Table, tests: DriftTests, differences: Iterable[Difference], faults: dict[Fault, float]) -> pa.Table:
    """Mark the texts of each difference with its fault, and add that to `faults`."""
    name, findings, excess = tests.norm.field, column(texts, "finding").copy(), column(texts, "excess").copy()
    for rows, symptom, p_value, is_notice in differences:
        groups = encode(texts[group_column(name)].take(rows))[1] if name else []
        fault = (
            Fault(name, groups[0], symptom, is_notice) if len(groups) == 1 else Fault(None, None, symptom, is_notice)
        )
        faults[fault] = min(p_value, faults.get(fault, 1))
        if is_notice:  # It must not hide a finding from a later test, nor take the place of one.
            rows = rows[findings[rows] == NO_FINDING]
        findings[rows], excess[rows] = digest(fault), np.nan_to_num(tests.shifts[rows, symptom])
    return with_columns(texts, finding=findings, excess=excess)


def unclaimed(texts: pa.Table, faults: Iterable[Fault], among: Flags) -> Ints:
    """A text that a finding has claimed takes no part in later tests, so it blames nothing else."""
    return np.flatnonzero(among & ~is_among(texts["finding"], (digest(one) for one in faults if not one.is_notice)))


def inspect(texts: pa.Table, matches: Any, reference: Reference | None, rules: Rules, batches: int = 1) -> Inspection:
    """`texts` are the batch's measured documents with their `part`, and `matches` is what the join says of them."""
    origins, first_field = matches["origin"], rules.groupings[0]
    places = texts.select(["source", "part", "doc_key", *map(group_column, rules.sampled_fields)])
    moved = with_columns(places, origin=origins).filter(origins != NO_ROW)
    arrived = with_history(texts.filter(matches["arrived"]), first_field, reference.notes.night + 1 if reference else 0)
    is_copy = matches["is_copy"][matches["arrived"]] & ~column(arrived, "empty")
    arrived = with_columns(arrived, duplicates=is_copy)

    found = Inspection(rules.sampled_fields, moved=[moved])
    if not len(arrived):
        return found
    passed = reference.passed if reference else arrived
    norm = Norm(arrived, passed, first_field)
    _find_outliers(found, arrived, norm)
    for name in rules.groupings if reference else ():
        norm = norm if name == first_field else Norm(arrived, passed, name)
        tests, cells = (
            DriftTests(norm, rules.limits, FAMILIES * batches * len(rules.groupings)),
            deliveries(arrived, name),
        )
        rows = unclaimed(arrived, found.faults, cells >= 0)
        arrived = mark(arrived, tests, tests.in_files(rows, cells[rows]), found.faults)
        # A file whose texts lie in many groups may have too few in each.
        files = deliveries(arrived, None)
        rows = unclaimed(arrived, found.faults, np.bincount(cells)[cells] < np.bincount(files)[files])
        arrived = mark(arrived, tests, tests.in_files(rows, files[rows], span_groups=True), found.faults)
        found.tests += tests.count
    found.arrived = [trim(arrived, rules.sampled_fields)]
    return found


def _find_outliers(found: Inspection, texts: pa.Table, norm: Norm) -> None:
    deviations = norm.score("bits per byte")[1][: len(texts)]
    for sign, extremes in found.extremes.items():
        rows = np.flatnonzero(sign * deviations > OUTLIER_DEVIATIONS)
        found.outliers[sign] = len(rows)
        rows = rows[~column(texts, "duplicates")[rows]]
        for row in rows[np.argsort(-sign * deviations[rows], kind="stable")[:OUTLIERS_NAMED]]:
            group = texts[group_column(norm.field)][row].as_py() if norm.field else None
            extremes.append(
                Extreme(float(deviations[row]), group, texts["part"][row].as_py(), texts["doc_key"][row].as_py())
            )
