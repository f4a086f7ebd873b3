from corpusppl.transforms.cut import reject_rows
from corpusppl.transforms.read.documents import Rejected


def test_a_dropped_row_joins_the_rejected_records_of_its_part():
    unread, first, last = (Rejected("a.jsonl", record, "bad") for record in range(3))
    bounds, rejected = reject_rows([2, 0, 3], [[], [unread], []], {4: last, 2: first})
    assert (bounds.tolist(), rejected) == ([0, 2, 2, 3], [[], [unread], [last, first]])
