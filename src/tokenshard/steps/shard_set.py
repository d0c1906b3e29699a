"""What a dataset and a blend have in common: each is a folder of shards with one tokenizer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from tokenshard.engine.steps import Build
from tokenshard.engine.storage import Json
from tokenshard.engine.tasks import Work
from tokenshard.files import fingerprint
from tokenshard.formats import FORMATS, Delimiters, Vocabulary
from tokenshard.layout import folders
from tokenshard.layout.decks import Decks
from tokenshard.layout.folders import ShardName, ShardPlan
from tokenshard.layout.spool import Spool
from tokenshard.manifest import NAME, writing
from tokenshard.shards import boundaries
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.chunks import Chunk, Excerpt
from tokenshard.sources.files import SourceFile
from tokenshard.sources.items import Items
from tokenshard.steps.dropped import CuratedSource
from tokenshard.steps.models import TokenizerStep

Weights = dict[str, dict[str, list[tuple[float, ShardName]]]]
"""By phase, which is "" for a dataset, and then by split: the weight of each shard."""


@dataclass(frozen=True)
class Arrangement:
    """Which tokens each shard holds."""

    shards: dict[ShardName, ShardPlan]
    weights: Weights
    summary: Json
    """The counts that are passed to `describe`."""
    files: list[SourceFile]
    """The files from which the tokens come."""
    former_keys: dict[ShardName, str] = field(default_factory=dict)
    """The build keys that version 1 gave to the same shards, where they differ."""
    reach: dict[str, int] = field(default_factory=dict)
    """For each curated file, by its key, the number of leading documents that the shards take."""
    needed: list[Path] = field(default_factory=list)
    """Files that the plans read. If any is missing, the layout rebuilds it across many jobs."""


class Described(NamedTuple):
    manifest: Json
    """A manifest that lists this dataset or blend alone."""
    sentence: str


class ShardSet(ABC):
    section: ClassVar[str]
    """The name of the parent folder, which is also the name of its list in the manifest."""
    keeps_spool: ClassVar[bool]

    def __init__(self, build: Build, name: str) -> None:
        self.build, self.name, self.cache = build, name, build.get(SourceCache)
        self.folder = build.root / self.section / name
        self.format, self.shard_size = FORMATS[build.settings.format], build.settings.shard_size

    @property
    @abstractmethod
    def tokenizer(self) -> TokenizerStep: ...

    @property
    @abstractmethod
    def spool(self) -> Spool: ...

    @property
    @abstractmethod
    def _asked(self) -> tuple[bool | None, bool | None]:
        """The `add_bos` and `add_eos` settings that apply to this shard set."""

    @abstractmethod
    def inputs(self) -> Sequence[Work]:
        """Return the work that must be done, apart from the tokenizer's, to know the documents."""

    @abstractmethod
    def identity(self) -> object:
        """Return what determines the shards, apart from the tokenizer, format and shard size."""

    @abstractmethod
    def provenance(self) -> object:
        """Return whatever else determines the entry in the manifest, beyond `identity`."""

    @abstractmethod
    def files(self) -> list[SourceFile]:
        """Return every source file that the shard set could read."""

    @abstractmethod
    def text_bytes(self) -> float:
        """Estimate the bytes of text that the shard set uses, from step records alone."""

    @abstractmethod
    def expected_chunks(self) -> Iterable[Chunk]:
        """Estimate which chunks will be used. A wrong estimate costs time but changes no output."""

    @abstractmethod
    def arrange(self, threads: int) -> Arrangement:
        """Decide what each shard holds, encoding whatever the estimate missed."""

    @abstractmethod
    def validation(self) -> dict[str, list[Excerpt]]:
        """Return each source's validation documents, in the order of the shards."""

    def validation_excerpts(self) -> list[Excerpt]:
        return [excerpt for source in self.validation().values() for excerpt in source]

    @abstractmethod
    def curated_sources(self) -> list[CuratedSource]:
        """Return the sources from which documents may have been dropped."""

    @property
    @abstractmethod
    def items(self) -> Items | None:
        """The items that `decontaminate` names, or None if it is not set."""

    @abstractmethod
    def describe(self, summary: Json, contents: Json) -> Described:
        """Return the manifest entry and a sentence that sums it up.

        `contents` has the entry's final keys: `validation_bytes`, `files` and others.
        """

    @property
    def has_sidecars(self) -> bool:
        """Whether each validation shard has parameter-golf's file of byte counts beside it."""
        return False

    def guard(self, advice: str = "") -> None:
        """Raise, before any job, if building this would mean replacing someone else's file."""
        foreign = writing.in_the_way(self.build, folders.trainer_files(self.folder), hashing=False)
        if foreign := foreign + writing.in_the_way(self.build, [self.build.root / NAME]):
            raise self.build.ledger.refusal(foreign, advice)
        self.tokenizer.guard()

    @cached_property
    def vocabulary(self) -> Vocabulary:
        vocabulary, variant = self.tokenizer.vocabulary, self.tokenizer.name
        added = self.added
        vocabulary = vocabulary._replace(add_bos=added.get("add_bos"), add_eos=added.get("add_eos"))
        remedy = f"Name one as tokenizers.{variant}.delimiter."
        boundaries.require(self.format.delimiters(vocabulary), variant, remedy)
        return vocabulary

    @property
    def added(self) -> dict[str, bool]:
        """The values of `add_bos` and `add_eos`, or {} if they match the format's default."""
        asked = Vocabulary(2, 0, 1, "", *self._asked)
        start, end = self.format.delimiters(asked)
        stated = {"add_bos": start is not None, "add_eos": end is not None}
        return {} if self.format.is_default(asked) else stated

    @property
    def delimiters(self) -> Delimiters:
        return self.format.delimiters(self.vocabulary)

    def _spool(self, owner: str, reading: object) -> Spool:
        """Return the spool for these documents.

        Delimiters other than the format's default are stored in the tokens, so they need a separate
        spool.
        """
        if not self.added:
            return self.tokenizer.spool(owner, reading)
        # Use another folder, since other blends may still use the owner's present spool.
        if self.keeps_spool:
            owner += "," + ",".join(key for key, on in self.added.items() if on)
        spool = self.tokenizer.spool(owner, (reading, self.added))
        return replace(spool, delimiters=self.delimiters)

    @property
    def decks(self) -> Decks:
        return Decks(self.spool.folder / "decks" / self.name, self.spool, self.keeps_spool)

    @cached_property
    def places(self) -> str:
        """A hash of the paths that the plans contain, which can change even if no token does."""
        local = [str(file.path.absolute()) for file in self.files() if file.listed.local]
        return fingerprint(str(self.build.root), local)

    def stem(self, name: ShardName) -> Path:
        return self.folder / name.stem(self.format)

    def plan_fields(
        self, name: ShardName, build_key: str, tokens: int, names: list[tuple[str, str]]
    ) -> dict[str, Any]:
        """Return the fields that every `ShardPlan` has."""
        if stated := self.format.stated(self.vocabulary, list(dict.fromkeys(names))):
            build_key = fingerprint(build_key, stated)
        if self.added:
            build_key = fingerprint(build_key, self.added)
        shared = {"format": self.format.name, "vocabulary": self.vocabulary, "spool": self.spool}
        return {
            "stem": self.stem(name),
            "build_key": build_key,
            "tokens": tokens,
            "names": names,
            **shared,
        }
