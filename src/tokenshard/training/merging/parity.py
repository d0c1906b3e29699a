"""Parity-aware BPE: each merge goes to the language that is worst off, and applies to all.

It runs in bands, as `bands` does, with a floor for each language. A pair that is hot in any
language is hot in all, so that a merge finds every one of its places. All the texts share one
spill, in which a token's high bits say which text it is in.

From bytes no token is ever made in two ways, so encoding the words with the merges so far gives
the text just as those merges left it. That is how a run starts, and how a killed one resumes.
"""

import json
import math
import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tokenshard import console, files
from tokenshard.advice import remedies
from tokenshard.config.tokenizer import Parity
from tokenshard.errors import InputError, suggest
from tokenshard.tokenizers.bytelevel.vocabulary import Vocabulary
from tokenshard.training import spill
from tokenshard.training.budget import MIB, Budget, FullError
from tokenshard.training.counting.counters import word_batches
from tokenshard.training.languages import Languages
from tokenshard.training.merging import bands
from tokenshard.training.merging._merger import Merger
from tokenshard.training.merging.floors import (
    BYTES_A_TOKEN,
    NARROWEST,
    WIDEST,
    next_width,
    tie_refusal,
)
from tokenshard.training.merging.lexicon import LONGEST_TOKEN, SPELLING_ORDER, Lexicon, Merge
from tokenshard.training.merging.sweeps import Rewriting, Sweeper
from tokenshard.training.merging.words import WordEncoder
from tokenshard.training.spill import Spill

Lengths = NDArray[np.int64]

_NEVER = 2**62
"""The floor of a text that has no say in which pair is merged."""
_UNEQUAL_WIDTHS = 1.5
"""Accented Latin stays below this many times the bytes of ASCII, and other scripts exceed it."""
_ONE_BAND = 16 * MIB
"""Text that takes no more than this is merged all at once."""


def check(settings: Parity, languages: Languages) -> None:
    names = languages.names
    if len(names) < 2:
        raise InputError(
            f"`parity` needs two languages or more, and the text has only {names[0]!r}.\n"
            + remedies(
                "give a folder with a file or a folder for each", "list them in `<train_on>`"
            )
        )
    if unknown := [name for name in settings.ratios if name not in names]:
        raise InputError(
            f"parity.ratios: no language is called {unknown[0]!r}.\n{suggest(unknown[0], names)}"
        )
    if settings.ratios and len(languages.apart) > len(names):
        raise InputError(
            "parity.ratios has no effect, since the `valid` list decides between the languages.\n"
            "Remove one of the two."
        )


def require_measure(settings: Parity, languages: Languages, counts: list[Path]) -> None:
    """Raise if the languages would be compared by bytes, though their scripts differ in width."""
    if settings.ratios or len(languages.apart) > len(languages.names):
        return
    widths = {}
    for name, path in zip(languages.names, counts, strict=True):
        size = characters = 0
        for words, weights in word_batches(path):
            begun = np.append(0, np.cumsum(words.text & 0xC0 != 0x80))
            size += int(np.diff(words.offsets) @ weights)
            characters += int(np.diff(begun[words.offsets]) @ weights)
        if characters:
            widths[name] = size / characters
    if widths and max(widths.values()) > _UNEQUAL_WIDTHS * min(widths.values()):
        narrow, *_, wide = sorted(widths, key=widths.__getitem__)
        raise InputError(
            f"A character takes {widths[wide]:.1f} bytes in {wide} and {widths[narrow]:.1f} in "
            f"{narrow}, so `parity` cannot compare them by bytes per token.\n"
            "Give parallel text as the `valid` list of `train_on`, or set parity.ratios, such as "
            f"{{{wide}: {widths[wide] / widths[narrow]:.1f}}}."
        )


class Chooser:
    """Says which language the next merge goes to."""

    def __init__(self, settings: Parity, names: Sequence[str], first_lengths: Lengths) -> None:
        self._count, self._window = len(names), settings.window
        self._most = settings.alpha / len(names)
        self._ratios = np.array([settings.ratios.get(name, 1.0) for name in names])
        self._first_lengths = first_lengths
        self._recent = [0] * len(names)
        self.picks: list[int] = []
        """The language of every turn so far, including turns that found no pair."""
        self.exhausted: set[int] = set()

    def choose(self, lengths: Lengths) -> int:
        """Return the language of the next merge, given each text's length in tokens.

        The turn is not recorded until `count` is called.
        """
        if len(lengths) > self._count:
            keys = -lengths[self._count :]
        else:
            keys = self._first_lengths / lengths / self._ratios
        waiting = [n for n in keys.argsort(kind="stable").tolist() if n not in self.exhausted]
        for language in waiting:
            if not self._window or self._recent[language] / self._window <= self._most:
                return int(language)
        # All are passed over. The reference then wastes a turn on the first language if it has
        # run out; it takes the last in line if none has; and otherwise it never returns.
        return 0 if 0 in self.exhausted else int(waiting[-1])

    def count(self, language: int) -> None:
        self.picks.append(language)
        self._recent[language] += 1
        if self._window and len(self.picks) > self._window:
            self._recent[self.picks[-self._window - 1]] -= 1


class Learner:
    """Adds parity-aware merges to `lexicon`, resuming from any checkpoint in `folder`."""

    def __init__(
        self, settings: Parity, languages: Languages, lexicon: Lexicon, folder: Path, budget: Budget
    ) -> None:
        self._settings, self._names, self._texts = settings, languages.names, len(languages.apart)
        self._lexicon, self._folder, self._budget = lexicon, folder, budget
        self._token_bits = lexicon.size.bit_length()
        if self._texts << self._token_bits > 2**31:
            raise InputError(
                f"With this vocabulary `parity` takes at most {2**31 >> self._token_bits} "
                "languages, or half as many with parallel text.\nJoin some of them."
            )
        self._first_step = len(lexicon.steps)
        self._winners: list[int] = []
        self._width = WIDEST
        self._too_long = False

    def run(self, counts: list[Path], threads: int) -> dict[str, int]:
        """Learn from each text's word counts, and return how many merges each language won."""
        saved = self._resume()
        first_lengths, self._lengths = np.array(self._write_text(counts), np.int64).T.copy()
        if not first_lengths.all():
            name = self._names[int(first_lengths.argmin()) % len(self._names)]
            raise InputError(f"The language {name!r} has no text.\nGive it some, or remove it.")
        self._chooser = Chooser(self._settings, self._names, first_lengths)
        for language in saved.get("picks", ()):
            self._chooser.count(language)
        self._chooser.exhausted.update(saved.get("exhausted", ()))
        self._ceilings = [max(length // 16, 1) for length in self._lengths.tolist()]
        text = Spill(self._folder / "text" / "0")
        self._learn(Sweeper(text, 2 * self._lexicon.size, self._budget, threads))
        shutil.rmtree(self._folder / "text")
        if self._too_long:
            console.warn(bands.TOO_LONG)
        won = Counter(self._winners)
        return {name: won[number] for number, name in enumerate(self._names)}

    def _write_text(self, counts: list[Path]) -> list[tuple[int, int]]:
        encoder = WordEncoder(Vocabulary.from_merges(self._lexicon.merges()))
        with spill.writing_folder(self._folder / "text" / "0") as writer:
            return [
                encoder.write(path, writer, n << self._token_bits) for n, path in enumerate(counts)
            ]

    def _resume(self) -> dict[str, list[int]]:
        shutil.rmtree(self._folder / "text", ignore_errors=True)
        if not (path := self._folder / "checkpoint.json").exists():
            return {}
        saved: dict[str, list[int]] = json.loads(files.read_checked(path))
        for left, right in zip(saved["lefts"], saved["rights"], strict=True):
            self._lexicon.take(Merge(left, right, 0, False))
        self._winners = saved["winners"]
        console.say(f"Merging words: resuming after {len(self._lexicon.steps)} merges")
        return saved

    def _save(self) -> None:
        steps = [s for s in self._lexicon.steps[self._first_step :] if isinstance(s, Merge)]
        state = {
            "lefts": [step.left for step in steps],
            "rights": [step.right for step in steps],
            "winners": self._winners,
            "picks": self._chooser.picks,
            "exhausted": sorted(self._chooser.exhausted),
        }
        files.write_checked(self._folder / "checkpoint.json", json.dumps(state).encode())

    def _wanted(self) -> int:
        return self._lexicon.wanted(0) if len(self._chooser.exhausted) < len(self._names) else 0

    def _learn(self, sweeper: Sweeper) -> None:
        done = len(self._lexicon.steps)
        self._progress = console.Progress("Merging words", done + self._wanted(), "merges", done)
        while self._wanted():
            rewriting = self._next_band(sweeper)
            self._save()
            if rewriting and self._wanted():
                folder = self._folder / "text" / str(len(self._lexicon.steps))
                sweeper.rewrite(rewriting.apply, folder, 2, self._texts << self._token_bits)
            del rewriting

    def _next_band(self, sweeper: Sweeper) -> Rewriting | None:
        """Run the widest band that fits. Return its changes, or None if it made no merge."""
        if BYTES_A_TOKEN * sweeper.text.size < min(_ONE_BAND, self._budget.free()):
            with suppress(FullError):
                return self._run_band(sweeper, [1] * self._texts)
        while True:
            floors = [math.ceil(ceiling / self._width) for ceiling in self._ceilings]
            try:
                return self._run_band(sweeper, floors)
            except FullError:
                if floors == self._ceilings:
                    raise tie_refusal(self._budget, sweeper.text) from None
                self._width = self._width**0.5 if self._width > NARROWEST else 1

    def _run_band(self, sweeper: Sweeper, floors: list[int]) -> Rewriting | None:
        """Merge down to `floors`, and return the changes, or None if there were no merges.

        If the band does not fit, this raises FullError and learns nothing.
        """
        lexicon, exhausted = self._lexicon, self._chooser.exhausted
        floors = [
            floor if number < len(self._names) and number not in exhausted else _NEVER
            for number, floor in enumerate(floors)
        ]
        heat = sweeper.heat_in_any(floors, self._token_bits)
        free = self._budget.free()
        table, growth = bands.gather(sweeper, heat, free, self._wanted())
        room = max(self._budget.free() - growth, 0)
        merger = Merger(
            table, room, floors, True, lexicon.spellings, SPELLING_ORDER, None, self._token_bits
        )
        steps = len(lexicon.steps)
        reached_floor = self._merge(merger, floors, growth)
        footprint = table.footprint + merger.footprint
        self._width = next_width(self._width, reached_floor, footprint, free, sweeper.text)
        self._lengths -= merger.saved
        for number, floor in enumerate(floors):
            best = merger.pop(number)
            self._ceilings[number] = (
                best[0] if best else 1 if floor == _NEVER else max(floor - 1, 1)
            )
        return Rewriting(heat, table, merger.finish()) if len(lexicon.steps) > steps else None

    def _merge(self, merger: Merger, floors: list[int], growth: int) -> bool:
        """Merge while the band is exact and fits. Returns whether it reached a floor."""
        lexicon, chooser = self._lexicon, self._chooser
        first_step = len(lexicon.steps)
        while self._wanted() and growth >= 0:
            language = chooser.choose(self._lengths - merger.saved)
            best = self._best(merger, language)
            if best is None and language not in chooser.exhausted and floors[language] > 1:
                return True
            if best is None:
                chooser.exhausted.add(language)
            else:
                frequency, left, right = best
                try:
                    _, completes = merger.merge(left, right, lexicon.number(left, right))
                except FullError:
                    if len(lexicon.steps) == first_step:
                        raise
                    return False
                lexicon.take(Merge(left, right, frequency, completes))
                self._winners.append(language)
                self._progress.advance(1)
                growth -= bands.TOKEN_BYTES + len(lexicon.spellings[-1])
            chooser.count(language)
        return False

    def _best(self, merger: Merger, language: int) -> tuple[int, int, int] | None:
        spellings = self._lexicon.spellings
        while best := merger.pop(language):
            if len(spellings[best[1]]) + len(spellings[best[2]]) <= LONGEST_TOKEN:
                break
            self._too_long = True
        return best
