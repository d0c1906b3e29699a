"""The tokens learned so far, and the rules for learning more."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tokenshard.tokenizers.bytelevel.alphabet import BYTE_ORDER

LONGEST_TOKEN = 1024
"""The limit on a token's bytes. Repetitive text could otherwise double a token with every merge."""
SPELLING_ORDER = bytes(map(BYTE_ORDER.index, range(256)))
"""For each byte, the rank of the character that ByteLevel writes for it."""


@dataclass(frozen=True)
class Rules:
    """The merging rules that differ between the byte-level trainers."""

    overlapping: bool = True
    """Whether `aaa` counts (a, a) twice."""
    ties_by_bytes: bool = False
    """Whether ties go to the smallest bytes, and not to the smallest ids."""
    ties_by_spelling: bool = False
    """Whether ties go instead to the greatest pair, as ByteLevel's characters spell it."""
    banned: Sequence[bytes] = ()
    taken: Collection[bytes] = ()
    """Tokens that no merge may make."""
    max_words: int | None = None
    tau: float | None = None
    """A merge deletes a parent of several bytes if it takes this share of its occurrences."""

    @property
    def deletes(self) -> bool:
        return self.tau is not None and self.tau <= 1

    def bans(self, token: bytes) -> bool:
        if token in self.taken:
            return True
        if self.max_words and sum(map(bool, token.split(b" "))) > self.max_words:
            return True
        return bool(self.banned) and any(part in token for part in self.banned)


class Merge(NamedTuple):
    left: int
    right: int
    frequency: int
    completes: bool
    """Whether it left some sequence as a single token."""


class Deletion(NamedTuple):
    token: int


Step = Merge | Deletion


class Lexicon:
    """The tokens learned so far, up to `size`. They are numbered from 1 as they are first made."""

    def __init__(self, tokens: Iterable[bytes], size: int) -> None:
        self.size = size
        self.spellings = [b"", *tokens]
        self.numbers = {token: number for number, token in enumerate(self.spellings) if token}
        self.vocabulary = dict.fromkeys(range(1, len(self.spellings)))
        """The tokens that are not deleted, in order."""
        self.parents: dict[int, tuple[int, int]] = {}
        """The pair that first made a token: what it becomes if it is deleted."""
        self.steps: list[Step] = []

    def wanted(self, frequency: int) -> int:
        """Return how many more tokens are wanted, now that no pair's count exceeds `frequency`."""
        return self.size - len(self.vocabulary)

    def number(self, left: int, right: int) -> int:
        """Return the number of the token that this pair makes, assigning one if it is new."""
        token = self.spellings[left] + self.spellings[right]
        number = self.numbers.setdefault(token, len(self.spellings))
        if number == len(self.spellings):
            self.spellings.append(token)
            self.parents[number] = left, right
        return number

    def take(self, step: Step) -> None:
        self.steps.append(step)
        if isinstance(step, Deletion):
            self.vocabulary.pop(step.token, None)
        else:
            self.vocabulary.setdefault(self.number(step.left, step.right))

    def merges(self) -> list[tuple[bytes, bytes]]:
        spelled = self.spellings
        return [(spelled[s.left], spelled[s.right]) for s in self.steps if isinstance(s, Merge)]
