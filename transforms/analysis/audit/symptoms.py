"""What the audit looks for, and how much of it makes a finding."""

from math import inf, log
from typing import NamedTuple

from ....schemas.audit import Kind

OUTLIER_DEVIATIONS = 3.5


class Symptom(NamedTuple):
    """A rise in the share of the texts that show something, or a change in the logarithm of a measure."""

    kind: Kind
    measure: str
    words: str
    """They follow "50 texts"."""
    in_a_file: float
    """The change that is a finding in one file. It lies beyond what healthy files of the tuning corpora showed."""
    in_a_group: float = 0
    """The same for a change that many files share. `--min-share` or `--min-shift` applies if it is larger."""
    sign: int = 0
    """0 for a share. For any other measure, 1 if it rises and -1 if it falls."""
    is_grave: bool = False
    """No healthy text has it, so in a long file a small share is enough."""
    backed_by: tuple[str, float] | None = None
    """Healthy texts can have it too, so it counts only if this other measure has risen by so much."""
    presupposes: tuple[str, float] | None = None
    """In one file, it counts only if this other share has reached so much."""
    is_ratio: bool = False
    """Whether a change is a factor, as for a length. A share of each text's own words changes by a difference."""


RUN_TOGETHER, OUT_OF_ORDER = "have words that run together", "have their words out of order"
JOINED, UNFINISHED = "share of words that are joined", "share unfinished"

# A finding is named for the first of these that it has, so the ones that say most plainly what happened come first.
SYMPTOMS = (
    Symptom("empty", "share empty", "are empty", 0.2, is_grave=True),
    Symptom("duplicates", "share duplicated", "are duplicates", 0.4, is_grave=True),
    Symptom("lossy", "share lossy", "were altered by the tokenizer (lossy)", 0.2, is_grave=True),
    Symptom("mojibake", "share wrongly decoded", "are wrongly decoded (mojibake)", 0.15, is_grave=True),
    Symptom("markup", "share with markup", "hold markup", 0.55, 0.03),
    Symptom("markup", "share with Markdown", "hold markup", 0.75, inf),
    Symptom("language", "share in another script", "are in another script", 0.4),
    Symptom("lower_case", "share all in lower case", "are all in lower case", 0.7, 0.03),
    Symptom("jumbled", "share jumbled", OUT_OF_ORDER, 0.33),
    Symptom("truncated", "share cut off", "are cut off", 0.22, 0.03, presupposes=(UNFINISHED, 0.7)),
    Symptom("truncated", "share with an unusual ending", "end as their group's texts seldom do", 0.75, 0.25),
    Symptom("templated", "share templated", "are near-duplicates of each other", 0.72, 0.03),
    Symptom("boilerplate", "share that end alike", "end in the same words", 0.65, 0.1),
    Symptom("boilerplate", "share that begin alike", "begin with the same words", 0.72, 0.1),
    Symptom("repetitive", "share repetitive", "repeat themselves", 0.5),
    Symptom("lost_spaces", "letters per word", RUN_TOGETHER, log(1.9), inf, 1, is_ratio=True),
    # A technical style has long words too.
    Symptom(
        "lost_spaces",
        "letters per word",
        RUN_TOGETHER,
        log(1.18),
        log(1.18),
        1,
        backed_by=(JOINED, 0.03),
        is_ratio=True,
    ),
    Symptom("lost_spaces", JOINED, RUN_TOGETHER, 0.058, inf, 1),
    Symptom("lost_spaces", "share without a space after punctuation", RUN_TOGETHER, 0.4, inf),
    # A chain such as "A begat B, and B begat C" has reversed pairs too, but the model finds that easy.
    Symptom("jumbled", "share of word pairs in reverse", OUT_OF_ORDER, 0.25, inf, 1, backed_by=("bits per byte", 0.16)),
    Symptom(
        "language", "use of common words", "lack their group's common words, as in another language", 0.64, 0.5, -1
    ),
    Symptom("markup", "share with symbols", "hold symbols that their group seldom has", 0.9, 0.25),
    Symptom("high_tail", "share far more surprising", "are far more surprising than usual", 0.4, is_grave=True),
    Symptom("low_tail", "share far more predictable", "are far more predictable than usual", 0.3, is_grave=True),
    Symptom("mean", "bits per byte", "are more surprising than usual", log(1.7), sign=1, is_ratio=True),
    Symptom("mean", "bits per byte", "are more predictable than usual", log(1.7), sign=-1, is_ratio=True),
    Symptom("high_tail", "share made of unlikely tokens", "are made of unlikely tokens", 0.55),
    Symptom("length", "bytes", "are much shorter than usual", log(6), log(1.5), -1, is_ratio=True),
    Symptom("length", "bytes", "are much longer than usual", log(6), log(1.5), 1, is_ratio=True),
    Symptom("vocabulary", "share with new words", "use words that are new to their group", inf, 0.13),
    # Some writers leave the full stop out, so this is at most a notice.
    Symptom("truncated", UNFINISHED, "end without punctuation", 1.1, inf),
)
