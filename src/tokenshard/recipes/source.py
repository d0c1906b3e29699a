"""A source of documents, as one value that goes whole from the config to the reader and the key."""

from dataclasses import dataclass, field, fields, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from tokenshard.config.source import AgainstSettings, ReadingSettings, SourceSettings
from tokenshard.curation.marks import Criteria
from tokenshard.documents import Reading
from tokenshard.ops import Op, ops_of
from tokenshard.ops.base import EncodingOp


@dataclass(frozen=True)
class Location:
    path: str
    subset: str | None = None
    split: str | None = None
    revision: str = "main"
    """An `@revision` in the path overrides this."""
    token_shards: bool = False


@dataclass(frozen=True)
class Source:
    location: Location
    reading: Reading = field(default_factory=Reading)
    criteria: Criteria = field(default_factory=Criteria)
    splits: tuple[str, ...] = ("train",)
    """The named splits to read. A location that has none of them is read as it is for training."""
    decoding: Path | None = None
    """A saved `Decoding`, if the files are token shards."""
    encoding: tuple[Op, ...] = ()
    """The operations that change how its documents are encoded."""
    against: tuple["Entry", ...] = ()
    """What `dedup_against` names."""


@dataclass(frozen=True)
class Entry:
    """A source under its name in a blend file. The corpus and the benchmarks have entries too."""

    name: str
    source: Source
    weight: Fraction = Fraction(1)
    max_epochs: float | None = None
    """The entry's own limit. It is infinite if written as null, and None to use the blend's."""
    notes: dict[str, Any] = field(default_factory=dict, hash=False)
    """Its `category`, and keys that start with an underscore."""
    settings: dict[str, Any] = field(default_factory=dict, compare=False)
    """The keys that gave the source, without those that have their defaults."""
    inherited: frozenset[str] = field(default=frozenset(), compare=False)
    """The keys that it takes from the config, which other sources may take too."""
    place: str = field(default="", compare=False)
    """Where it is written, for messages."""

    @classmethod
    def of(
        cls, name: str, path: str, settings: ReadingSettings, skip_bad: bool, **others: Any
    ) -> "Entry":
        given = settings.model_dump(include=set(SourceSettings.model_fields), exclude_defaults=True)
        given = {key: value for key, value in given.items() if value or value is False}

        def own(kind: Any) -> dict[str, Any]:
            return {each.name: given[each.name] for each in fields(kind) if each.name in given}

        place = others.get("place") and f"{others['place']}: "
        against = (
            _against(each, settings, skip_bad, f"{place or ''}dedup_against")
            for each in getattr(settings, "dedup_against", ())
        )
        source = Source(
            Location(path, **own(Location)),
            Reading(skip_bad=skip_bad, **own(Reading)),
            Criteria(ops_of(given), **own(Criteria)),
            encoding=ops_of(given, EncodingOp),
            against=tuple(against),
        )
        return cls(name, source, settings=given, **others)

    def changed(self, **changes: Any) -> "Entry":
        """Return this entry with these fields of its source changed."""
        return replace(self, source=replace(self.source, **changes))


def _against(other: AgainstSettings, own: ReadingSettings, skip_bad: bool, place: str) -> Entry:
    """Return all the splits of a location, read with the source's own keys unless it has others."""
    unset = frozenset(key for key in ("text_field", "text_separator") if not getattr(other, key))
    settings = other.model_copy(update={key: getattr(own, key) for key in unset})
    entry = Entry.of(other.path, other.path, settings, skip_bad, inherited=unset, place=place)
    return entry.changed(splits=("train", "validation", "test"))
