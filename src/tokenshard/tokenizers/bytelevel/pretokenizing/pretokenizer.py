"""Cutting documents into pretokens, the stretches of text within which tokens merge."""

from collections.abc import Iterator

import numpy as np

from tokenshard.documents.batch import Batch
from tokenshard.errors import InputError
from tokenshard.tokenizers.bytelevel.pretokenizing._automaton import TableScanner
from tokenshard.tokenizers.bytelevel.pretokenizing._scan import Scanner
from tokenshard.tokenizers.bytelevel.pretokenizing.patterns import (
    Dialect,
    Family,
    Grammar,
    recognise,
)


class Pretokenizer:
    """Splits as the tokenizers library's `Split(pattern, "isolated")` does. Threads may share it.

    A pattern in wide use has a `grammar`, which names a hand-written scanner. Nearly any other is
    compiled to a table. Both run without the GIL. The rest is matched by the `regex` module.
    """

    scanner: Scanner | None = None
    leaves_gaps = True
    """Whether some text may belong to no match."""
    slow_reason: str | None = None
    """Why the pattern has no `scanner`, and is matched about a hundred times slower."""

    def __init__(self, pattern: str | Grammar, dialect: Dialect = "tokenizers") -> None:
        self.grammar = recognise(pattern, dialect) if isinstance(pattern, str) else pattern
        if self.grammar:
            self.scanner, self.leaves_gaps = Scanner(self.grammar), self.grammar.leaves_gaps
            return
        from tokenshard.tokenizers.bytelevel.pretokenizing.automaton import compile_pattern
        from tokenshard.tokenizers.bytelevel.pretokenizing.syntax import NoTableError

        try:
            automaton = compile_pattern(str(pattern), dialect)
            self.scanner, self.leaves_gaps = TableScanner(automaton), automaton.leaves_gaps
        except NoTableError as reason:
            self.slow_reason = f"its pattern {reason}, so the regex module matches it"
            self._translate(str(pattern), dialect)

    def _translate(self, pattern: str, dialect: Dialect) -> None:
        from tokenshard.tokenizers.bytelevel.pretokenizing.translation import (
            UnsupportedPatternError,
            translate,
        )

        try:
            self._regex = translate(pattern, dialect)
        except UnsupportedPatternError as error:
            raise InputError(f"The pattern {pattern} {error}.\nRewrite that part.") from error

    def split(self, batch: Batch, by_lines: bool = False) -> Batch:
        """Return a batch over the same text whose documents are the pretokens, none empty.

        The gaps between matches are pretokens too. With `by_lines`, each line, ending with its
        newline, is split by itself.
        """
        if by_lines:
            batch = split_lines(batch)
        if self.scanner:
            return Batch(batch.text, self.scanner.split(batch))
        bounds = [batch.offsets[:1]]
        for start, text in zip(batch.offsets.tolist(), batch.texts(), strict=False):
            cuts = np.fromiter(self._cuts(text), np.int64)
            if not text.isascii():
                encoded = np.frombuffer(text.encode() + b"\0", np.uint8)
                cuts = np.flatnonzero(encoded & 0xC0 != 0x80)[cuts]
            bounds.append(start + cuts)
        return Batch(batch.text, np.concatenate(bounds))

    def _cuts(self, text: str) -> Iterator[int]:
        """Yield the character offset at which each pretoken ends.

        This avoids `finditer`, which after an empty match tries for a longer one in the same place.
        """
        at = cut = 0
        while at < len(text) and (match := self._regex.search(text, at)):
            start, end = match.span()
            if start > cut:
                yield start
            if end > start:
                yield end
            cut, at = end, end + (end == start)
        if cut < len(text):
            yield len(text)


def split_lines(batch: Batch) -> Batch:
    """Return a batch over the same text whose documents are the lines, with their newlines."""
    return Pretokenizer(Grammar(Family.LINES)).split(batch)


def gapless_scanner(pattern: str, dialect: Dialect) -> Scanner | None:
    """Return the pattern's scanner, if it has one and every character belongs to some match.

    Only then can the kernel stand in for a library that leaves unmatched text out.
    """
    try:
        pretokenizer = Pretokenizer(pattern, dialect)
    except InputError:
        return None
    return None if pretokenizer.leaves_gaps else pretokenizer.scanner
