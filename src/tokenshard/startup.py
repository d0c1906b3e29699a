"""Tuning a process as it starts.

Imports make many objects and no garbage, and collecting among them takes a fifth of a short job.
"""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

_SELDOM = 200_000
_LARGE_BLOCK = 2**23


@contextmanager
def importing() -> Iterator[None]:
    """Leave what this block makes out of every collection, the one at exit included."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def deferring(name: str) -> Iterator[None]:
    """Give this block's `import name` a stand-in, which imports the module when it is used."""

    def attribute(key: str) -> object:
        if sys.modules.get(name) is stand_in:
            del sys.modules[name]
        return getattr(import_module(name), key)

    stand_in = sys.modules[name] = ModuleType(name)
    vars(stand_in)["__getattr__"] = attribute
    try:
        yield
    finally:
        if sys.modules.get(name) is stand_in:
            del sys.modules[name]


def keep_freed_memory() -> None:
    """Keep glibc from returning freed memory to the system after every batch.

    glibc trims the heap once its unused part is twice the largest block freed so far (see mallopt).
    Faulting those pages in again halves the reading speed. Allocating and freeing one larger block,
    without touching it, raises the threshold.
    """
    bytes(_LARGE_BLOCK)


def collect_seldom() -> None:
    """Suit the collector to Snakemake's process, which builds a large graph and keeps it."""
    gc.set_threshold(_SELDOM)
    atexit.register(gc.freeze)
