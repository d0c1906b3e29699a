"""Sets of code points, each held as the places where membership changes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np
from numpy.typing import NDArray

from tokenshard.tokenizers.bytelevel.pretokenizing import unicode

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class CharSet:
    edges: tuple[int, ...] = ()
    """The set holds the code points from the first edge up to the second, and so on in pairs."""

    @classmethod
    def between(cls, first: int, last: int) -> "CharSet":
        return cls((first, last + 1))

    @classmethod
    def of(cls, characters: Iterable[str]) -> "CharSet":
        return union(cls.between(ord(each), ord(each)) for each in characters)

    def holds(self, codes: NDArray[np.int64]) -> Flags:
        return (np.searchsorted(self.edges, codes, side="right") % 2).astype(np.bool_)

    def __or__(self, other: "CharSet") -> "CharSet":
        return self._combine(other, np.logical_or)

    def __and__(self, other: "CharSet") -> "CharSet":
        return self._combine(other, np.logical_and)

    def __invert__(self) -> "CharSet":
        return self._combine(EVERYTHING, np.logical_xor)

    def _combine(self, other: "CharSet", operation: Callable[[Flags, Flags], Flags]) -> "CharSet":
        edges = np.array(sorted({*self.edges, *other.edges}), np.int64)
        inside = operation(self.holds(edges), other.holds(edges))
        return CharSet(tuple(edges[np.diff(inside, prepend=False)].tolist()))


EVERYTHING = CharSet((0, unicode.CODE_POINTS))


def union(sets: Iterable[CharSet]) -> CharSet:
    return reduce(CharSet.__or__, sets, CharSet())


@cache
def named(name: str) -> CharSet:
    """Return one of the classes of `unicode`. One letter, such as `L`, names all its categories."""
    return _from_members(unicode.members(name))


@cache
def script(name: str) -> CharSet | None:
    """Return the characters of the script, or None if no script has this name."""
    if name == "Han":
        return named(name)
    import regex

    try:
        runs = regex.compile(rf"\p{{Script={name}}}+").finditer(unicode.every_code_point())
    except regex.error:
        return None
    return CharSet(tuple(edge for run in runs for edge in run.span())) & ~named("Cn")


def partition(sets: Sequence[CharSet]) -> tuple[NDArray[np.uint8], Flags] | None:
    """Group the code points that none of `sets` tells apart. Return None for over 255 groups.

    The result is each code point's group, and for each set whether it holds each group.
    """
    edges = np.array(sorted({0, unicode.CODE_POINTS}.union(*(each.edges for each in sets))))
    held = np.array([each.holds(edges[:-1]) for each in (*sets, EVERYTHING)])
    numbers: dict[bytes, int] = {}
    groups = [numbers.setdefault(column.tobytes(), len(numbers)) for column in held.T]
    if len(numbers) > 255:
        return None
    columns = np.array([np.frombuffer(column, np.bool_) for column in numbers])
    return np.repeat(np.array(groups, np.uint8), np.diff(edges)), columns.T[:-1]


def _from_members(members: unicode.Members) -> CharSet:
    return CharSet(tuple(np.flatnonzero(np.diff(members, prepend=False, append=False)).tolist()))
