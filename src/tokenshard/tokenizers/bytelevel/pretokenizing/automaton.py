"""Compiling a pattern to the tables that `_automaton.pyx` runs.

A state is the list of places in the pattern that are still in play, in the order in which a
backtracking engine would try them. A match drops the places after it, so the last match seen is
the one that such an engine finds. A match is noted one character late, which settles most
look-aheads. Any other look-around is a question, which an automaton of its own answers as the
text is read.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.tokenizers.bytelevel.pretokenizing import charsets, syntax
from tokenshard.tokenizers.bytelevel.pretokenizing.charsets import CharSet
from tokenshard.tokenizers.bytelevel.pretokenizing.patterns import Dialect
from tokenshard.tokenizers.bytelevel.pretokenizing.syntax import (
    Chain,
    Choice,
    Look,
    Node,
    NoTableError,
    Repeat,
)

MATCHED, ASKS, FLAG_BITS = 1, 2, 2
"""An entry is a row, or with ASKS a question's number, above two flags. Row 0 is the dead end."""

_MAX_STEPS = 1_000_000
"""The most places that compiling may visit, which takes about a second."""


@dataclass(frozen=True)
class Automaton:
    """The transition table of a compiled pattern.

    A row has an entry for each class of character, and a last one for the end of the text. Rows are
    named by the index of their first entry.
    """

    classes: NDArray[np.uint8]
    """The character class of each code point."""
    width: int
    start: int
    entries: NDArray[np.uint32]
    """The rows, end to end. An entry with MATCHED means that a match ends before the character."""
    questions: NDArray[np.uint32]
    """Each question's starting row, its characters to look back, and its entries for no and yes."""
    leaves_gaps: bool
    """Whether some text may belong to no match, or some match may be empty."""


@lru_cache(maxsize=16)
def compile_pattern(pattern: str, dialect: Dialect) -> Automaton:
    """Compile a pattern to a table. Raise NoTableError if none of reasonable size can match it."""
    try:
        return _Compiler(syntax.parse(pattern, dialect)).automaton()
    except RecursionError as error:
        raise NoTableError("is nested too deeply") from error


class _Consume(NamedTuple):
    held: list[bool]
    """Whether it accepts each class."""
    then: int


class _Fork(NamedTuple):
    places: list[int]


class _Question(NamedTuple):
    start: int
    behind: int


class _Check(NamedTuple):
    question: _Question
    negated: bool
    then: int


class _Step(NamedTuple):
    matched: bool
    state: tuple[int, ...]


_ACCEPT = 0
"""The place at the end of the pattern, and of each look-around."""


class _Compiler:
    def __init__(self, tree: Node) -> None:
        sets = list(dict.fromkeys(_sets(tree)))
        if (partition := charsets.partition(sets)) is None:
            raise NoTableError("tells too many kinds of character apart")
        self.classes, held = partition
        self.held = {each: [*row, False] for each, row in zip(sets, held.tolist(), strict=True)}
        self.width = held.shape[1] + 1
        self.steps = 0
        self.places: list[_Consume | _Fork | _Check] = [_Fork([])]
        self.looks: dict[Node, int] = {}
        self.states: list[tuple[int, ...]] = [()]
        self.rows = {self.states[0]: 0}
        self.questions: list[tuple[int, int, int, int]] = []
        # Nothing leads back to the fork, so the first row is used only at the start of a match.
        self.start = self.row((self.add(_Fork([self.place(tree, _ACCEPT)])),))

    def automaton(self) -> Automaton:
        entries: list[int] = []
        for state in self.states:  # It grows as new states are met.
            entries += [self.entry(state, column, {}) for column in range(self.width)]
        return Automaton(
            self.classes,
            self.width,
            self.start,
            np.array(entries, np.uint32),
            np.array(self.questions or [(0, 0, 0, 0)], np.uint32),
            self.may_fail(entries),
        )

    def count_step(self) -> None:
        self.steps += 1
        if self.steps > _MAX_STEPS:
            raise NoTableError("needs too large a table")

    def add(self, place: _Consume | _Fork | _Check) -> int:
        self.count_step()
        self.places.append(place)
        return len(self.places) - 1

    def place(self, node: Node, then: int) -> int:
        """Return the place from which `node` is matched, and followed by the place `then`."""
        match node:
            case CharSet():
                return self.add(_Consume(self.held[node], then))
            case Chain(parts):
                for part in reversed(parts):
                    then = self.place(part, then)
                return then
            case Choice(branches):
                return self.add(_Fork([self.place(branch, then) for branch in branches]))
            case Look(body, negated, behind):
                if body not in self.looks:
                    self.looks[body] = self.place(body, _ACCEPT)
                return self.add(_Check(_Question(self.looks[body], behind), negated, then))
        order, first = 1 if node.greedy else -1, then
        if node.most is None:
            first = self.add(loop := _Fork([]))
            loop.places.extend([self.place(node.body, first), then][::order])
        else:
            for _ in range(node.most - node.least):
                first = self.add(_Fork([self.place(node.body, first), then][::order]))
        for _ in range(node.least):
            first = self.place(node.body, first)
        return first

    def row(self, state: tuple[int, ...]) -> int:
        if state not in self.rows:
            self.rows[state] = len(self.states) * self.width
            self.states.append(state)
        return self.rows[state]

    def entry(self, state: tuple[int, ...], column: int, answers: Mapping[_Question, bool]) -> int:
        step = self.step(state, column, answers)
        if isinstance(step, _Step):
            return self.row(step.state) << FLAG_BITS | step.matched * MATCHED
        no, yes = (self.entry(state, column, {**answers, step: each}) for each in (False, True))
        if no == yes:
            return no
        self.questions.append((self.row((step.start,)), step.behind, no, yes))
        return (len(self.questions) - 1) << FLAG_BITS | ASKS

    def step(
        self, state: tuple[int, ...], column: int, answers: Mapping[_Question, bool]
    ) -> _Step | _Question:
        """Return what a character of this class does, or the first question that it depends on."""
        waiting, seen = list(reversed(state)), set()
        following: dict[int, None] = {}
        while waiting:
            self.count_step()
            if (number := waiting.pop()) == _ACCEPT:
                return _Step(True, tuple(following))
            if number in seen:
                continue
            seen.add(number)
            place = self.places[number]
            if isinstance(place, _Consume):
                if place.held[column]:
                    following[place.then] = None
            elif isinstance(place, _Fork):
                waiting += reversed(place.places)
            else:
                answer = answers.get(place.question, self.foresee(place.question, column))
                if answer is None:
                    return place.question
                if answer != place.negated:
                    waiting.append(place.then)
        return _Step(False, tuple(following))

    def foresee(self, question: _Question, column: int) -> bool | None:
        """Answer a look-ahead if the next character alone settles it."""
        step = None if question.behind else self.step((question.start,), column, {})
        if not isinstance(step, _Step):
            return None
        if step.matched or _ACCEPT in step.state:
            return True
        return None if step.state else False

    def may_fail(self, entries: list[int]) -> bool:
        """Return whether a match can be empty, or the dead end can be reached with no match."""
        if entries[self.start + self.width - 1]:
            return True
        waiting = [(entry, True) for entry in entries[self.start : self.start + self.width - 1]]
        seen = set()
        while waiting:
            entry, is_first = waiting.pop()
            row = entry >> FLAG_BITS
            if entry & ASKS:
                waiting += [(answer, is_first) for answer in self.questions[row][2:]]
            elif entry & MATCHED and not is_first:
                continue
            elif not row:
                return True
            elif row not in seen:
                seen.add(row)
                waiting += [(each, False) for each in entries[row : row + self.width]]
        return False


def _sets(node: Node) -> Iterator[CharSet]:
    match node:
        case CharSet():
            yield node
        case Chain(children) | Choice(children):
            for child in children:
                yield from _sets(child)
        case Repeat(body) | Look(body):
            yield from _sets(body)
