"""`audit.json`. Whatever format 1 lacks has a default, so that its files still open."""

from typing import Literal

from pydantic import BaseModel

from .documents import Example, TextCounts
from .options import AuditLimits
from .summary import FORMAT_VERSION

Kind = Literal[
    "mean",
    "high_tail",
    "low_tail",
    "slow_drift",
    "mojibake",
    "markup",
    "language",
    "lower_case",
    "jumbled",
    "truncated",
    "templated",
    "boilerplate",
    "repetitive",
    "lost_spaces",
    "length",
    "vocabulary",
    "lossy",
    "empty",
    "duplicates",
    "rejected",
    "new",
    "vanished",
    "resized",
]


class LocatedExample(Example):
    """With the place of its rows in the audited run. The place is null for a document of the baseline."""

    part: str | None = None
    doc_key: int | None = None


class Trait(BaseModel):
    """A measure that sets a finding's documents apart: its mean in the reference, and in them."""

    measure: str
    before: float
    now: float


class Finding(BaseModel):
    id: str = ""
    """The same on every night that the finding stays open."""
    kind: Kind
    field: str | None
    group: str | None
    """Null for the whole corpus."""
    files: list[str] = []
    """The `source` of each file that is to blame."""
    documents: int = 0
    """How many showed the fault, or came or went, when it was found."""
    message: str
    traits: list[Trait] = []
    """The most telling first."""
    tokens: list[str] = []
    """Tokens that are far more common in these documents than in the reference."""
    before: float
    now: float
    """Those of the first trait. For a count, a share of the documents, or for a loss, of those that there were."""
    p_value: float
    """After a Bonferroni correction for the number of tests."""
    since: str | None = None
    """The earlier run in which it was found. Null if it is new in this one."""
    examples: list[LocatedExample] = []


class Outlier(BaseModel):
    document: LocatedExample
    group: str | None
    deviations: float
    """Robust standard deviations from its group's documents of similar length."""


class Outliers(BaseModel):
    high_count: int
    low_count: int
    high: list[Outlier]
    low: list[Outlier]


class Audit(BaseModel):
    format_version: int = FORMAT_VERSION
    verdict: Literal["pass", "drift", "no_baseline"]
    run: str
    baseline: str | None
    limits: AuditLimits
    texts: TextCounts | None
    tests: int
    findings: list[Finding]
    """Those that are open, the new ones first. Any makes the verdict `drift`."""
    notices: list[Finding] = []
    """Changes that do not decide the verdict."""
    accepted: list[Finding] = []
    """Findings that someone has accepted as the new norm."""
    outliers: Outliers
    """Among the added documents, or among all if there is no baseline. They do not decide the verdict."""
    caveats: list[str]
