import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from corpusppl.transforms.store import turns


def test_a_thread_that_keeps_its_turn_holds_no_other_up():
    both_inside = threading.Barrier(2, timeout=60)

    def meet(_):
        with turns.taking_turns():
            return both_inside.wait()

    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(meet, range(2))) == [0, 1]
    assert not turns._turn.locked()


def test_an_error_ends_the_turn():
    with pytest.raises(OSError, match="gone"), turns.taking_turns():
        assert turns._turn.locked()
        raise OSError("gone")
    assert not turns._turn.locked()
