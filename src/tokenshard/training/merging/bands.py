"""Exact byte-pair training in bounded memory, one band of frequencies at a time.

Every occurrence of a future pair has the same present pair at its junction, so it can be no more
common than that pair is now. Cutting the text at every pair rarer than some floor therefore
changes no merge whose count reaches the floor, and leaves few distinct segments. A band gathers
those, merges within them down to the floor, and rewrites the text on disk.

Any floor gives the same merges, and a band may stop after any merge.
"""

import math
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tokenshard import console, files
from tokenshard.errors import InputError
from tokenshard.training import spill
from tokenshard.training.budget import Budget, FullError
from tokenshard.training.counting._table import Table
from tokenshard.training.merging._merger import Merger
from tokenshard.training.merging.checkpoint import Checkpoint
from tokenshard.training.merging.floors import WIDEST, Floors, next_width, tie_refusal
from tokenshard.training.merging.lexicon import (
    LONGEST_TOKEN,
    SPELLING_ORDER,
    Deletion,
    Lexicon,
    Merge,
    Rules,
    Step,
)
from tokenshard.training.merging.sweeps import Heat, Rewriting, Sweeper, TokenSplit
from tokenshard.training.spill import Block, Spill, SpillWriter

TOKEN_BYTES = 600
"""What Python holds for each token learned, beside its spelling, and to save it."""
_TABLE_SHARE = 0.4
"""The share of free memory for the segments; the merger needs at least as much again."""
_PART_SEGMENTS, _MOST_PARTS = 2**18, 8
"""A thread indexes at least so many segments. Adding up more threads' pairs outweighs the gain."""
_MOST_STEPS_A_TOKEN = 20
_STEPS_A_REPORT = 64
_AMPLE = 2**32
"""Room, as address space alone, for the tables of one block."""
TOO_LONG = f"Merges that make a token of over {LONGEST_TOKEN} bytes were skipped."


@dataclass(frozen=True)
class Stage:
    """One run of merging, which extends `lexicon`."""

    label: str
    lexicon: Lexicon
    rules: Rules
    write_text: Callable[[SpillWriter], int]
    """Writes the text to learn from. Returns a count that the last merge should reach, or 0."""


def learn(stage: Stage, folder: Path, budget: Budget, threads: int) -> list[int]:
    """Run the stage, or resume it from `folder`. Returns each token's final count in the text."""
    folder.mkdir(parents=True, exist_ok=True)
    return _Learner(stage, folder, budget, threads).run()


def gather(sweeper: Sweeper, heat: Heat, free: int, wanted: int) -> tuple[Table, int]:
    """Return a band's segments, and the bytes to keep free for the `wanted` tokens to come."""
    growth = min(free // 8, (TOKEN_BYTES + LONGEST_TOKEN) * wanted)
    return sweeper.gather(heat, int(_TABLE_SHARE * max(free - growth, 0))), growth


class _Learner:
    def __init__(self, stage: Stage, folder: Path, budget: Budget, threads: int) -> None:
        self._stage, self._folder, self._budget, self._threads = stage, folder, budget, threads
        self._lexicon, self._rules = stage.lexicon, stage.rules
        self._occurrences: list[int] = []
        self._inherited = len(stage.lexicon.vocabulary)
        self._band = 0
        self._ceiling = 2**63 - 1
        self._floors = Floors(budget)
        self._uncut_limit = math.inf  # The text failed to fit uncut at about this size.
        self._too_long = False
        self._shortest = 1 if self._rules.deletes else 2  # A deletion may give a lone token a pair.

    def run(self) -> list[int]:
        saved = self._resume()
        self._tidy(keep=saved is not None)
        if self._wanted():
            self._learn(self._restore_text(saved) if saved else self._write_text())
        self._ceiling = 0
        self._lexicon.wanted(0)
        self._save()
        self._tidy(keep=False)
        if self._too_long:
            console.warn(TOO_LONG)
        return self._occurrences

    def _write_text(self) -> Sweeper:
        with spill.writing_folder(self._spill(0)) as writer:
            self._floors.expected = self._stage.write_text(writer)
        sweeper = self._sweeper(self._spill(0))
        self._occurrences = sweeper.token_counts(len(self._lexicon.spellings)).tolist()
        self._save()
        return sweeper

    def _restore_text(self, saved: Checkpoint) -> Sweeper:
        """Reopen the text after a restart, and finish applying the last band's steps to it.

        A killed run may have left part of the text as it was before that band.
        """
        before, after = self._spill(self._band - 1), self._spill(self._band)
        sweeper = self._sweeper(before if before.exists() else after)
        if before.exists():
            heat = Heat(None if self._rules.deletes else saved.hot)
            steps = saved.steps[saved.first_step :]
            self._rewrite(sweeper, partial(_replay, self._lexicon, steps, heat))
            sweeper.forget_counts()  # They lack the files that were rewritten before the restart.
        return sweeper

    def _sweeper(self, text: Path) -> Sweeper:
        merges = self._lexicon.size - self._inherited
        return Sweeper(Spill(text), merges, self._budget, self._threads)

    def _learn(self, sweeper: Sweeper) -> None:
        self._reported = len(self._lexicon.vocabulary)
        done = self._reported - self._inherited
        self._progress = console.Progress(self._stage.label, done + self._wanted(), "merges", done)
        self._ceiling = min(self._ceiling, int(sweeper.counts.max()))
        while self._wanted():
            first_step = len(self._lexicon.steps)
            rewriting = self._next_band(sweeper)
            if rewriting:
                self._band += 1
                self._save(first_step, rewriting.heat.hot)
                self._rewrite(sweeper, rewriting.apply)
                del rewriting
                self._ceiling = min(self._ceiling, int(sweeper.counts.max()))

    def _rewrite(self, sweeper: Sweeper, change: Callable[[Block], Block]) -> None:
        sweeper.rewrite(
            change, self._spill(self._band), self._shortest, len(self._lexicon.spellings)
        )

    def _wanted(self) -> int:
        return max(self._lexicon.wanted(2**63), 0) if self._ceiling else 0

    def _spill(self, band: int) -> Path:
        return self._folder / f"band-{band}"

    def _resume(self) -> Checkpoint | None:
        if (saved := Checkpoint.load(self._folder)) is None:
            return None
        self._occurrences, self._band, self._ceiling = saved.occurrences, saved.band, saved.ceiling
        for step in saved.steps:
            if isinstance(step, Merge):
                self._lexicon.wanted(step.frequency)
            self._lexicon.take(step)
        console.say(f"{self._stage.label}: resuming after {len(saved.steps)} merges")
        return saved

    def _save(self, first_step: int = 0, hot: NDArray[np.uint8] | None = None) -> None:
        steps, band = self._lexicon.steps, self._band
        Checkpoint(steps, self._occurrences, band, self._ceiling, first_step, hot).save(
            self._folder
        )

    def _tidy(self, keep: bool) -> None:
        """Remove the partial files of a killed run and, unless `keep` is set, the spills."""
        leftovers = list(self._folder.rglob(f".*{files.PARTIAL_SUFFIX}"))
        for path in leftovers + ([] if keep else list(self._folder.glob("band-*"))):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()

    def _next_band(self, sweeper: Sweeper) -> Rewriting | None:
        """Run the widest useful band that fits, and return what `_run_band` does."""
        if self._rules.deletes and sweeper.text.size < self._uncut_limit:
            try:
                return self._run_band(sweeper, 1)
            except FullError:
                self._uncut_limit = 0.7 * sweeper.text.size
        for floor in self._floors.to_try(sweeper, self._ceiling, self._wanted()):
            with suppress(FullError):
                return self._run_band(sweeper, floor)
        raise tie_refusal(self._budget, sweeper.text)

    def _run_band(self, sweeper: Sweeper, floor: int) -> Rewriting | None:
        """Merge down to `floor`, and return the changes, or None if the text need not change.

        If the band does not fit, this raises FullError and learns nothing.
        """
        lexicon, rules = self._lexicon, self._rules
        free = self._budget.free()
        uncut = floor == 1 and rules.deletes
        heat = Heat() if uncut else sweeper.heat(floor)
        table, growth = gather(sweeper, heat, free, self._wanted())
        self._floors.gathered(floor, table.entry_bytes)
        room = max(self._budget.free() - growth, 0)
        table.drop_slots()
        merger = Merger(
            table,
            room,
            [floor],
            rules.overlapping,
            lexicon.spellings if rules.ties_by_bytes or rules.ties_by_spelling else None,
            SPELLING_ORDER if rules.ties_by_spelling else None,
            _widths(lexicon) if uncut else None,
            parts=min(self._threads, table.entries // _PART_SEGMENTS + 1, _MOST_PARTS),
        )
        sweeper.forget_counts()
        steps = len(lexicon.steps)
        splits = self._merge(merger, floor, growth)
        self._report()
        footprint = table.footprint + merger.footprint
        self._floors.width = next_width(
            self._floors.width, self._ceiling < floor, footprint, free, sweeper.text
        )
        if len(lexicon.steps) == steps:  # Only banned pairs, or collisions, were that common.
            self._floors.width = WIDEST
            return None
        if not self._wanted():
            return None
        merged = merger.finish()
        table.fill_slots()
        return Rewriting(heat, table, merged, splits)

    def _merge(self, merger: Merger, floor: int, growth: int) -> list[TokenSplit]:
        """Merge while the band is exact and fits. Return the splits that it could not apply."""
        lexicon, occurrences = self._lexicon, self._occurrences
        first_step = len(lexicon.steps)
        while best := merger.pop():
            frequency, left, right = best
            token = lexicon.spellings[left] + lexicon.spellings[right]
            if self._rules.bans(token):
                continue
            if len(token) > LONGEST_TOKEN:
                self._too_long = True
                continue
            if lexicon.wanted(frequency) <= 0:
                return []
            number = lexicon.number(left, right)
            try:
                merged, completes = merger.merge(left, right, number)
            except FullError:
                if len(lexicon.steps) == first_step:
                    raise
                return []
            self._ceiling = frequency
            doomed = self._doomed(left, right, frequency) if self._rules.deletes else []
            lexicon.take(Merge(left, right, frequency, completes))
            if number == len(occurrences):
                occurrences.append(0)
            # A token made in two ways pools its pairs, which may lift one from under the floor.
            pooled = floor > 1 and occurrences[number] > 0
            occurrences[left] -= merged
            occurrences[right] -= merged
            occurrences[number] += merged
            splits = self._delete(doomed, merger if floor == 1 else None) if doomed else []
            if len(lexicon.steps) % _STEPS_A_REPORT == 0:
                self._report()
            growth -= TOKEN_BYTES + len(token)
            if splits or pooled or growth < 0:
                return splits
        self._ceiling = floor - 1
        lexicon.wanted(self._ceiling)
        return []

    def _report(self) -> None:
        self._progress.advance(len(self._lexicon.vocabulary) - self._reported)
        self._reported = len(self._lexicon.vocabulary)

    def _doomed(self, left: int, right: int, frequency: int) -> list[int]:
        tau = self._rules.tau or math.inf
        merged_tokens = (token for token in (left, right) if token in self._lexicon.parents)
        return [token for token in merged_tokens if frequency / self._occurrences[token] >= tau]

    def _delete(self, tokens: list[int], uncut: Merger | None) -> list[TokenSplit]:
        """Delete `tokens`, and return the splits that must still be applied to the text.

        Splitting a token adds to pairs anywhere, so only a band that cuts nothing can apply a split
        itself and go on.
        """
        lexicon, occurrences = self._lexicon, self._occurrences
        if len(lexicon.steps) > _MOST_STEPS_A_TOKEN * lexicon.size:
            raise InputError(
                f"With tau {self._rules.tau}, tokens are deleted as fast as they are made.\n"
                "Raise tau."
            )
        splits: list[TokenSplit] = []
        for token in tokens:
            lexicon.take(Deletion(token))
            split = TokenSplit(token, *lexicon.parents[token])
            count, occurrences[token] = occurrences[token], 0
            occurrences[split.left] += count
            occurrences[split.right] += count
            if count and (splits or not uncut or not self._split_within(uncut, split)):
                splits.append(split)
        return splits

    def _split_within(self, merger: Merger, split: TokenSplit) -> bool:
        try:
            merger.split(*split, len(self._lexicon.spellings[split.left]))
        except FullError:
            return False
        return True


def _replay(lexicon: Lexicon, steps: Sequence[Step], heat: Heat, block: Block) -> Block:
    """Take a band's steps again, on one block. Deletions need a `heat` that cuts nothing."""
    table = Table(_AMPLE)
    table.add_words(block.tokens.view(np.uint8), *heat.segments(block.tokens))
    widths = _widths(lexicon) if heat.hot is None else None
    merger = Merger(table, _AMPLE, [1], True, widths=widths)
    for step in steps:
        if isinstance(step, Merge):
            merger.merge(step.left, step.right, lexicon.number(step.left, step.right))
        else:
            left, right = lexicon.parents[step.token]
            merger.split(step.token, left, right, len(lexicon.spellings[left]))
    return Rewriting(heat, table, merger.finish()).apply(block)


def _widths(lexicon: Lexicon) -> NDArray[np.uint32]:
    return np.fromiter(map(len, lexicon.spellings), np.uint32)
