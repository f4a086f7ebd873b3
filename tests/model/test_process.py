import gc
from functools import partial

from corpusppl.transforms.model.process import RARE_COLLECTIONS, rare_garbage_collections


def test_overlapping_calls_leave_the_callers_garbage_collection_as_it_was(request):
    request.addfinalizer(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(700, 10, 10)
    first, second = rare_garbage_collections(), rare_garbage_collections()
    first.__enter__()
    second.__enter__()
    assert gc.get_threshold() == RARE_COLLECTIONS
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert gc.get_threshold() == (700, 10, 10)
