"""Held-out documents that also occur in training, found from their tokens."""

import numpy as np

from tokenshard.formats import Delimiters
from tokenshard.verification.findings import Findings
from tokenshard.verification.scanning import Runs

_EXAMPLES = 5


class Overlap:
    """Finds the documents of one held-out split in training. Only their keys are stored."""

    def __init__(self, split: str, held_out: Runs, delimiters: Delimiters) -> None:
        self._empty = int(None not in delimiters)  # A run lacks only one of two delimiters.
        self._split, self._held_out = {"val": "validation"}.get(split, split), held_out
        self._keys, self._key_of = np.unique(held_out.keys, return_inverse=True)
        self._seen = np.zeros(len(self._keys), bool)
        self._examples: dict[int, str] = {}

    def add(self, documents: Runs, stream: str, first: int) -> None:
        """Look for held-out documents among these training documents.

        `first` is the number of the first of them in its stream, counted from 0.
        """
        if not len(self._keys):
            return
        places = np.searchsorted(self._keys, documents.keys).clip(max=len(self._keys) - 1)
        has_text = documents.tokens > self._empty
        hits = np.flatnonzero((self._keys[places] == documents.keys) & has_text)
        for hit in hits[~self._seen[places[hits]]][: _EXAMPLES - len(self._examples)]:
            number = int(np.argmax(self._key_of == places[hit]))
            self._examples.setdefault(number, f"{stream} document {first + hit + 1:,}")
        self._seen[places[hits]] = True

    def conclude(self, findings: Findings, promised: bool) -> None:
        """Report any overlap: as damage if the build `promised` none, and else as a warning."""
        leaked, tokens = np.flatnonzero(self._seen[self._key_of]), self._held_out.tokens
        if not len(leaked):
            return
        pairs = [f"{number + 1:,} is {twin}" for number, twin in sorted(self._examples.items())]
        remedy = (
            " If their texts differ only in what the tokenizer drops, build with `dedup: near`."
        )
        findings.add(
            "overlap",
            "damaged" if promised else "warning",
            f"{len(leaked):,} of {len(tokens):,} {self._split} documents also occur in training "
            f"({tokens[leaked].sum() / tokens.sum():.2%} of their tokens), which flatters scores. "
            f"{self._split.capitalize()} document {'; '.join(pairs)}.{remedy * promised}",
            documents=(leaked + 1).tolist(),
        )
