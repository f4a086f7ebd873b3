"""The tests launch hundreds of tiny jobs, and a quarter of the time of each goes to work that Beam repeats."""

import bz2
from functools import lru_cache
from types import SimpleNamespace

from apache_beam.internal import cloudpickle_pickler
from apache_beam.transforms import userstate


def install():
    """Processes that a test starts run Beam as it is."""
    specs, find_specs = {}, userstate.get_dofn_specs

    def cached_specs(dofn):
        """Beam inspects every method of every step several times, to look for state and timers."""
        key = type(dofn), getattr(dofn.process, "__code__", None)
        if key not in specs:
            specs[key] = find_specs(dofn)
        return specs[key]

    userstate.get_dofn_specs = cached_specs
    cached = lru_cache(maxsize=512)
    cloudpickle_pickler.bz2 = SimpleNamespace(compress=cached(bz2.compress), decompress=cached(bz2.decompress))
