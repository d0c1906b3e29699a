"""Cutting documents into pretokens, the stretches of text within which tokens merge."""

from collections.abc import Iterator

import numpy as np

from tokenshard.documents.batch import Batch
from tokenshard.errors import InputError
from tokenshard.tokenizers.bytelevel._scan import Scanner
from tokenshard.tokenizers.bytelevel.patterns import Dialect, Family, Grammar, recognise


class Pretokenizer:
    """Splits as the tokenizers library's `Split(pattern, "isolated")` does. Threads may share it.

    A pattern in wide use has a `grammar`, and is scanned without the GIL; any other is matched
    by the `regex` module, about a hundred times slower.
    """

    def __init__(self, pattern: str | Grammar, dialect: Dialect = "tokenizers") -> None:
        self.grammar = recognise(pattern, dialect) if isinstance(pattern, str) else pattern
        if self.grammar:
            self._scanner = Scanner(self.grammar)
            return
        from tokenshard.tokenizers.bytelevel.translation import UnsupportedPatternError, translate

        try:
            self._regex = translate(str(pattern), dialect)
        except UnsupportedPatternError as error:
            raise InputError(f"The pattern {pattern} {error}.\nRewrite that part.") from error

    def split(self, batch: Batch, by_lines: bool = False) -> Batch:
        """A batch over the same text, whose documents are the pretokens. None is empty.

        The gaps between matches are pretokens too. With `by_lines`, each line, ending with its
        newline, is split by itself.
        """
        if by_lines:
            batch = split_lines(batch)
        if self.grammar:
            return Batch(batch.text, self._scanner.split(batch))
        bounds = [batch.offsets[:1]]
        for start, text in zip(batch.offsets.tolist(), batch.texts(), strict=False):
            cuts = np.fromiter(self._cuts(text), np.int64)
            if not text.isascii():
                encoded = np.frombuffer(text.encode() + b"\0", np.uint8)
                cuts = np.flatnonzero(encoded & 0xC0 != 0x80)[cuts]
            bounds.append(start + cuts)
        return Batch(batch.text, np.concatenate(bounds))

    def _cuts(self, text: str) -> Iterator[int]:
        """Not `finditer`, which after an empty match tries for a longer one in the same place."""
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
    """A batch over the same text, whose documents are the lines, each with its newline."""
    return Pretokenizer(Grammar(Family.LINES)).split(batch)
