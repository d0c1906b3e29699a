"""Validation documents that also occur in training, found from their tokens."""

import numpy as np

from tokenshard.verification.findings import Findings
from tokenshard.verification.scanning import Runs

_EXAMPLES = 5


class Overlap:
    """Finds validation documents in training. Only the validation documents' keys are stored."""

    def __init__(self, validation: Runs) -> None:
        self._validation = validation
        self._keys, self._key_of = np.unique(validation.keys, return_inverse=True)
        self._seen = np.zeros(len(self._keys), bool)
        self._examples: dict[int, str] = {}

    def add(self, documents: Runs, stream: str, first: int) -> None:
        """Look for validation documents among these training documents.

        `first` is the number of the first of them in its stream, counted from 0.
        """
        if not len(self._keys):
            return
        places = np.searchsorted(self._keys, documents.keys).clip(max=len(self._keys) - 1)
        hits = np.flatnonzero((self._keys[places] == documents.keys) & (documents.tokens > 0))
        for hit in hits[~self._seen[places[hits]]][: _EXAMPLES - len(self._examples)]:
            number = int(np.argmax(self._key_of == places[hit]))
            self._examples.setdefault(number, f"{stream} document {first + hit + 1:,}")
        self._seen[places[hits]] = True

    def conclude(self, findings: Findings) -> None:
        leaked, tokens = np.flatnonzero(self._seen[self._key_of]), self._validation.tokens
        if not len(leaked):
            findings.add("overlap", "ok", "No validation document occurs in training.")
            return
        pairs = [f"{number + 1:,} is {twin}" for number, twin in sorted(self._examples.items())]
        findings.add(
            "overlap",
            "warning",
            f"{len(leaked):,} of {len(tokens):,} validation documents also occur in training "
            f"({tokens[leaked].sum() / tokens.sum():.2%} of validation tokens), which flatters "
            f"scores. Validation document {'; '.join(pairs)}.",
            documents=(leaked + 1).tolist(),
        )
