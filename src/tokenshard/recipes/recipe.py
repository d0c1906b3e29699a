"""A recipe, and its parts. A dataset's has one source and one phase."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal

from tokenshard.config.curation import VALIDATION, ItemsSettings
from tokenshard.config.shuffle import Shuffle
from tokenshard.recipes.source import Entry, Source

_LARGEST_BATCH = 8 * 64 * 1024
"""The tokens that llm.c takes at once to train GPT-2. Its loader aborts on a shard of no more."""


@dataclass(frozen=True)
class HeldOut:
    """Documents of a source that are never trained on."""

    split: Literal["val", "test", "unused"]
    entry: Entry
    rule: Literal["all", "leading", "lowest", "default"] = "all"
    """`leading` takes the first `docs` documents, and `lowest` those with the lowest hashes.

    `default` takes the files that are named as validation or, if there are none, the documents
    whose hashes are in the lowest hundredth, up to `docs`.
    """
    docs: int | None = None
    by_file: tuple[int, ...] = ()
    """For `leading`, a count for each file in place of `docs`."""
    setting: str = field(default="val_docs", compare=False)
    """The key that sets `docs`, for messages."""


@dataclass(frozen=True)
class Benchmarks:
    """What `decontaminate` names."""

    entries: tuple[Entry, ...] = ()
    held_out: bool = False

    @classmethod
    def of(cls, named: list[ItemsSettings], skip_bad: bool) -> "Benchmarks":
        entries = [
            Entry.of(each.path, each.path, each, skip_bad, place="decontaminate")
            for each in named
            if each.path != VALIDATION
        ]
        tests = tuple(entry.changed(splits=("validation", "test")) for entry in entries)
        return cls(tests, len(entries) < len(named))

    def __bool__(self) -> bool:
        return bool(self.entries or self.held_out)


@dataclass(frozen=True)
class Phase:
    name: str
    entries: tuple[Entry, ...]
    """The entries to train on, with any whose weight is zero."""
    tokens: int | None
    """The budget or the cap. With None, the phase takes each source once, whole."""
    held_out: tuple[HeldOut, ...] = ()
    benchmarks: Benchmarks = Benchmarks()
    file: str = ""
    """The blend file."""
    notes: dict[str, Any] = field(default_factory=dict, hash=False)

    @cached_property
    def sources(self) -> dict[Source, list[Entry]]:
        """The entries of each source that has any weight, in order of first mention."""
        return by_source(self.entries)

    @cached_property
    def shares(self) -> dict[Source, Fraction]:
        return shares(self.entries)

    def label(self, source: Source) -> str:
        return " + ".join(entry.name for entry in self.sources[source])


@dataclass(frozen=True)
class Order:
    """How each source's documents are ordered; sources/groups.py has the rules."""

    shuffle: Shuffle = "window"
    seed: int = 0

    def __post_init__(self) -> None:
        if self.shuffle == "none":  # A seed that orders nothing must not change a key.
            object.__setattr__(self, "seed", 0)


@dataclass(frozen=True)
class Cutter:
    """Where a stream of tokens is cut into shards."""

    shard_size: int = 100_000_000
    whole_documents: bool = False
    """Whether a shard runs on to the end of its last document."""
    aligned: bool = False
    """Whether the next shard makes up for that, and the last one ends exactly at the budget."""
    joins_tail: bool = False

    def least_tokens(self, start: int) -> int:
        """Return the tokens that a shard must have, given the number before it."""
        return self.shard_size - (start % self.shard_size if self.aligned else 0)

    def is_tail(self, tokens: int) -> bool:
        """Say whether a last shard of this size joins the one before it."""
        longest = min(_LARGEST_BATCH, self.shard_size // 16, 2**31 - 1 - self.shard_size)
        return self.joins_tail and not self.whole_documents and tokens <= longest


@dataclass(frozen=True)
class Naming:
    prefix: str = ""
    with_source: bool = False
    """Whether the name of a shard that has only one source says which."""


@dataclass(frozen=True)
class Recipe:
    phases: tuple[Phase, ...]
    order: Order = Order()
    cutter: Cutter = Cutter()
    naming: Naming = Naming()
    max_epochs: float | None = None
    """How often a source may be read to meet the budgets. With None, a phase ends with its text."""
    least_tokens: int = 0
    """The build fails if it gets fewer training tokens than this."""
    drops_copies: bool = True
    """Whether copies of held-out documents are dropped. parameter-golf's exports keep them."""

    @cached_property
    def trained_on(self) -> dict[Source, Entry]:
        """The sources of the phases, each with the first entry that names it."""
        return _firsts(entries[0] for phase in self.phases for entries in phase.sources.values())

    @cached_property
    def entries(self) -> list[Entry]:
        """One entry for each source that is trained on or held out."""
        held = (each.entry for phase in self.phases for each in phase.held_out)
        return list((_firsts(held) | self.trained_on).values())

    @cached_property
    def all_entries(self) -> list[Entry]:
        """The `entries`, the benchmarks, and what `dedup_against` names."""
        benchmarks = (entry for phase in self.phases for entry in phase.benchmarks.entries)
        return [*self.entries, *_firsts([*benchmarks, *self.against]).values()]

    @property
    def against(self) -> list[Entry]:
        return [entry for source in self.trained_on for entry in source.against]

    def epochs_allowed(self, source: Source) -> float:
        """Return the lowest limit that an entry of this source states, or else the recipe's."""
        stated = (e.max_epochs for phase in self.phases for e in phase.sources.get(source, ()))
        return min(filter(None, stated), default=self.max_epochs or math.inf)

    def held_docs(self, source: Source) -> int:
        """Return how many of a source's documents a setting asks to hold out."""
        own = (h for phase in self.phases for h in phase.held_out if h.entry.source == source)
        return max((held.docs or 0 for held in own if held.rule != "default"), default=0)

    def demand(self, source: Source, phases: int | None = None, epoch: float = math.inf) -> float:
        """Return the tokens that the first `phases` phases, or all, want from a source.

        A phase with no budget wants an `epoch` of it.
        """
        return sum(
            epoch if phase.tokens is None else float(phase.shares[source]) * phase.tokens
            for phase in self.phases[:phases]
            if source in phase.shares
        )


def by_source(entries: Iterable[Entry]) -> dict[Source, list[Entry]]:
    found: dict[Source, list[Entry]] = {}
    for entry in entries:
        if entry.weight:
            found.setdefault(entry.source, []).append(entry)
    return found


def shares(entries: Iterable[Entry]) -> dict[Source, Fraction]:
    """Return each source's share, in order of first mention. Zero-weight entries are left out."""
    weights = {s: sum(entry.weight for entry in own) for s, own in by_source(entries).items()}
    total = sum(weights.values())
    return {source: Fraction(weight) / total for source, weight in weights.items()}


def whole_weights(fractions: Iterable[Fraction]) -> list[int]:
    fractions = list(fractions)
    scale = math.lcm(*(share.denominator for share in fractions))
    return [int(share * scale) for share in fractions]


def _firsts(entries: Iterable[Entry]) -> dict[Source, Entry]:
    found: dict[Source, Entry] = {}
    for entry in entries:
        found.setdefault(entry.source, entry)
    return found
