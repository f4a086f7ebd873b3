"""The most and the least surprising passages inside documents. The profile says where to look."""

import numpy as np

from ...schemas.documents import UnusualPassage
from ...schemas.totals import LN2, ratio_or_none
from ..arrays import Floats
from ..profile_tables import PASSAGE_TOKENS, PASSAGES_KEPT, SCORE_UNITS
from .show import StoredDocument
from .stored_run import StoredRun

FURTHEST_REACH = 300
"""A passage reaches at most this many tokens beyond either end of its window."""


def find_passages(run: StoredRun, sign: int, count: int = PASSAGES_KEPT) -> list[tuple[UnusualPassage, StoredDocument]]:
    """The most surprising (sign 1) or the least (sign -1), each with its document."""
    table = run.tables.passages

    def read(row: int) -> tuple[UnusualPassage, StoredDocument]:
        document = StoredDocument(run, run.part_named(table.part[row]), int(table.doc_key[row]))
        return _passage(document, sign, table.start[row], table.score[row] / SCORE_UNITS), document

    return run.folder.map(read, np.flatnonzero(table.sign == sign)[:count].tolist())


def _passage(document: StoredDocument, sign: int, window: int, contrast: float) -> UnusualPassage:
    nll, starts, ends = (document.tokens[name] for name in ("nll", "byte_start", "byte_end"))
    scored = np.flatnonzero(~np.isnan(nll))
    first, last = _edges(sign * nll[scored].astype(np.float64), window)
    start, end = document.cut_near(scored[first], -1), document.cut_near(scored[last] + 1, 1)
    is_inside, figures = (start <= scored) & (scored < end), {}
    for prefix, tokens in (("", scored[is_inside]), ("rest_", scored[~is_inside])):
        nats, size = float(nll[tokens].sum(dtype=np.float64)), int((ends[tokens] - starts[tokens]).sum())
        figures[f"{prefix}nll_per_token"] = ratio_or_none(nats, len(tokens))
        figures[f"{prefix}bits_per_byte"] = ratio_or_none(nats, LN2 * size)
    place = {"byte_start": starts[start], "byte_end": ends[end - 1], "position": start, "tokens": end - start}
    text = document.content and document.content[starts[start] : ends[end - 1]].decode()
    return UnusualPassage.model_validate(document.row | place | figures | {"text": text, "contrast": contrast})


def _edges(values: Floats, window: int) -> tuple[int, int]:
    """The first and last token of the stretch that overlaps a window and has the largest sum of (value - threshold).

    The threshold is halfway between the window's mean and that of the rest. So the stretch takes in a neighbour that
    is more like the window, and sheds an end that is more like the rest.
    """
    inside = values[window : window + PASSAGE_TOKENS]
    threshold = (inside.mean() + (values.sum() - inside.sum()) / (len(values) - len(inside))) / 2
    firsts = np.arange(max(window - FURTHEST_REACH, 0), window + PASSAGE_TOKENS)[:, None]
    lasts = np.arange(window, min(window + PASSAGE_TOKENS + FURTHEST_REACH, len(values)))
    running = np.append(0, np.cumsum(values - threshold))
    sums = np.where(firsts <= lasts, running[lasts + 1] - running[firsts], -np.inf)  # [firsts, lasts]
    row, column = divmod(int(sums.argmax()), len(lasts))
    return int(firsts[row, 0]), int(lasts[column])
