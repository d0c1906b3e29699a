"""Keeping the garbage collector from slowing a process that mostly imports.

Imports make many objects and no garbage, and collecting among them takes a fifth of a short job.
"""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager

_SELDOM = 200_000


@contextmanager
def importing() -> Iterator[None]:
    """Leave what this block makes out of every collection, the one at exit included."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def collect_seldom() -> None:
    """Suit the collector to Snakemake's process, which builds a large graph and keeps it."""
    gc.set_threshold(_SELDOM)
    atexit.register(gc.freeze)
