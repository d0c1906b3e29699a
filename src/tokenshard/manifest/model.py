"""The content of manifest.json: ours of any release, or parameter-golf's. None of it is trusted.

Only what parameter-golf's downloader needs is required. Unknown keys are kept, and a key that was
never set is never written.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, ValidationError, model_serializer, model_validator

from tokenshard.config.reading import ReadAs
from tokenshard.config.transforms import listed_transform
from tokenshard.engine.storage import Json
from tokenshard.errors import InputError
from tokenshard.formats import DEFAULT_FORMAT, FORMATS, Delimiters, ShardFormat, VocabularyFacts
from tokenshard.manifest import FORMAT, FORMAT_KEY
from tokenshard.manifest.corpus import CorpusKeys, ReadFile
from tokenshard.manifest.fields import Count, Hashes, Id, Model, Name, ShardCount, Share

_Field = str | Annotated[int, Field(gt=0)]
Weights = dict[str, dict[Literal["train", "valid", "test"], list[tuple[Share, str]]]]
"""By phase, which is "" for a dataset, and then by split: the weight and stem of each shard."""


class TokenizerEntry(Model):
    name: Name
    kind: Name | None = None
    vocab_size: Count | None = None
    bos_id: Id | None = None
    eos_id: Id | None = None
    recommended_bigram_vocab_size: Count | None = None
    model_path: Name | None = None
    path: Name | None = None
    vocab_path: Name | None = None
    text_transform: Name | None = None
    source_spec: Any = None
    sha256: Name | None = None
    files: Hashes = {}
    encoder: str | None = None
    training: Json = {}

    @property
    def model(self) -> str:
        return self.model_path or self.path or ""

    @property
    def transform(self) -> str | None:
        """Our name for its text transform, or the manifest's for one that we do not implement."""
        return listed_transform(self.text_transform)


class EntrySettings(Model):
    format: Name = DEFAULT_FORMAT.name
    shard_size: Annotated[int, Field(gt=0)] | None = None
    max_train_tokens: Count | None = None
    add_bos: bool | None = None
    add_eos: bool | None = None
    subset: str | None = None
    split: str | None = None
    read_as: ReadAs | None = None
    text_field: _Field | Annotated[list[_Field], Field(min_length=1)] = "text"
    text_separator: str | None = None
    include: list[str] = []
    shuffle: Name = "none"


class Stats(Model):
    docs_total: Count | None = None
    docs_val: Count | None = None
    docs_train: Count | None = None
    files_total: Count | None = None
    files_val: ShardCount
    files_train: ShardCount
    tokens_total: Count | None = None
    tokens_val: Count | None = None
    tokens_train: Count | None = None


class SourceShare(Model):
    """What one source contributes to a stream."""

    name: Name
    docs: Count
    tokens: Count
    planned_share: Share = 0
    share: Share = 0
    epochs: Share = 0


class Stream(Model):
    """Shards that are read one after another: a split, or a phase of a blend."""

    name: Name = ""
    glob: Name
    sidecar_glob: Name | None = None
    """The byte sidecars, which `glob` matches too, although they hold no tokens."""
    shards: ShardCount
    docs: Count | None = None
    tokens: Count | None = None
    dropped_tokens: Count = 0
    """The tokens that a phase's budget cut from the end of its last document."""
    sources: list[SourceShare] = []
    blend_file: str | None = None
    notes: Json = {}
    fingerprint: Name | None = None


class ValidationBytes(Model):
    text: Count
    pieces: Count | None = None


class DroppedCounts(Model):
    docs: Count
    tokens: Count


class DroppedBySource(Model):
    name: Name
    where: str | None = None
    dedup: Name = "none"
    min_tokens: Count | None = None
    max_tokens: Count | None = None
    dropped: dict[Name, DroppedCounts]


class MatchedItem(Model):
    file: str
    line: Count
    docs: Count


class MatchedItems(Model):
    count: Count
    ignored: Count
    most_matched: list[MatchedItem]


class Curation(Model):
    """The documents that were dropped: their counts, and the file that lists them."""

    path: Name
    sha256: Name
    sources: list[DroppedBySource]
    items: MatchedItems | None = None


class PublishedAt(Model):
    """Where an entry was downloaded from."""

    repo_id: Name
    remote_root: Name
    commit: Name
    stats: Json = {}
    """The counts of the whole export, of which only a part may be here."""


class ShardSetEntry(Model):
    """A dataset or a blend."""

    section: ClassVar[str]
    """Its list in the manifest, and its parent folder."""

    name: Name
    path: Name
    tokenizer_name: Name
    tokenizer_kind: Name | None = None
    tokenizer_sha256: Name | None = None
    vocab_size: Annotated[int, Field(gt=0, le=2**32)] = 0
    bos_id: Id = -1
    eos_id: Id = -1
    settings: EntrySettings = Field(default_factory=EntrySettings)
    build_version: int | None = None
    """The version of `.build/` with which it was built."""
    held_out_apart: bool = False
    """Whether the build kept every copy of a held-out document out of training."""
    operations: dict[Name, Json] = {}
    """What changed how any documents were encoded, by its key, with the settings that it needed.

    With any of these, a delimiter may also occur within a document.
    """
    validation_bytes: ValidationBytes | None = None
    curation: Curation | None = None
    published: PublishedAt | None = None
    fingerprint: Name | None = None
    files: Hashes | None = None
    """This is None in parameter-golf's manifests, which have no hashes."""
    origins: Hashes = {}
    weights: Weights = {}

    @model_validator(mode="before")
    @classmethod
    def _with_usual_paths(cls, given: Any) -> Any:
        return cls._usual_paths(given.get("name")) | given if isinstance(given, dict) else given

    @model_serializer(mode="wrap")
    def _with_long_lists_last(self, serialize: Callable[[Self], Json]) -> Json:
        items = serialize(self).items()
        return dict(sorted(items, key=lambda item: item[0] in ("files", "origins", "weights")))

    @classmethod
    def _usual_paths(cls, name: object) -> Json:
        return {"path": f"{cls.section}/{name}"}

    @property
    def format(self) -> ShardFormat:
        if self.settings.format not in FORMATS:
            raise InputError(
                f"{self.path}: the format {self.settings.format!r} is unknown.\nUpgrade tokenshard."
            )
        return FORMATS[self.settings.format]

    @property
    def hashes(self) -> dict[str, str]:
        return (self.files or {}) | self.origins

    @property
    def delimiters(self) -> Delimiters:
        added = self.settings.add_bos, self.settings.add_eos
        vocabulary = VocabularyFacts(self.vocab_size, self.bos_id, self.eos_id, "", *added)
        return self.format.delimiters(vocabulary)

    @property
    def delimiter(self) -> int:
        """The id by which documents are told apart: their start token, if they have one."""
        return self.eos_id if self.delimiters.start is None else self.bos_id

    @property
    def streams(self) -> list[Stream]:
        """All of the entry's streams: validation first, and training last."""
        return [*self.held_out, *self.training]

    @property
    @abstractmethod
    def held_out(self) -> list[Stream]: ...

    @property
    @abstractmethod
    def training(self) -> list[Stream]: ...


class DatasetEntry(ShardSetEntry):
    section = "datasets"

    train_glob: Name
    val_glob: Name
    val_bytes_glob: Name | None = None
    recommended_bigram_vocab_size: Count | None = None
    stats: Stats
    dropped_bytes: Count | None = None
    docs_sha256: Name | None = None
    corpus: CorpusKeys | None = None
    """Its documents, if they are not those that the top of the manifest describes."""

    @classmethod
    def _usual_paths(cls, name: object) -> Json:
        globs = {f"{s}_glob": f"datasets/{name}/fineweb_{s}_*.bin" for s in ("train", "val")}
        return super()._usual_paths(name) | globs

    @property
    def held_out(self) -> list[Stream]:
        return [self._stream("val", self.val_glob, self.val_bytes_glob)]

    @property
    def training(self) -> list[Stream]:
        return [self._stream("train", self.train_glob)]

    def _stream(self, split: str, glob: str, sidecars: str | None = None) -> Stream:
        files, docs, tokens = (
            getattr(self.stats, f"{u}_{split}") for u in ("files", "docs", "tokens")
        )
        return Stream(
            name=split, glob=glob, sidecar_glob=sidecars, shards=files, docs=docs, tokens=tokens
        )


class BlendSource(Model):
    """A source of a blend, with its settings as further keys."""

    name: Name
    path: str
    commit: Name | None = None
    files_listed: Count | None = None
    files: list[ReadFile] = []


class BlendEntry(ShardSetEntry):
    section = "blends"

    val: Stream
    test: Stream
    phases: list[Stream]
    sources: list[BlendSource] = []

    @property
    def held_out(self) -> list[Stream]:
        return [self.val.replace(name="val"), self.test.replace(name="test")]

    @property
    def training(self) -> list[Stream]:
        return self.phases


class ListedShardSet(Model):
    """All that a manifest says of one dataset or blend. A blend's `corpus` is empty."""

    entry: DatasetEntry | BlendEntry
    tokenizer: TokenizerEntry
    corpus: CorpusKeys = Field(default_factory=CorpusKeys)

    @property
    def files(self) -> dict[str, str]:
        """The hash of each file of its shards and its tokenizer."""
        return (self.entry.files or {}) | self.tokenizer.files


class Manifest(CorpusKeys):
    format_version: int = FORMAT
    libraries: dict[str, str] = {}
    tokenizer_specs: Any = None
    tokenizers: list[TokenizerEntry]
    datasets: list[DatasetEntry]
    blends: list[BlendEntry] = []

    @classmethod
    def parse(cls, content: object, origin: object) -> Self:
        version = content.get(FORMAT_KEY) if isinstance(content, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise InputError(f"{origin}: a newer tokenshard wrote this.\nUpgrade tokenshard.")
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(map(str, fault["loc"])) or "the top level"
            cause = "Input should be an object" if fault["type"] == "model_type" else fault["msg"]
            raise damaged(origin, f"{key}: {cause}") from error

    @property
    def entries(self) -> list[ShardSetEntry]:
        return [*self.datasets, *self.blends]

    def tokenizer(self, entry: ShardSetEntry, origin: object = "manifest.json") -> TokenizerEntry:
        for tokenizer in self.tokenizers:
            if tokenizer.name == entry.tokenizer_name:
                return tokenizer
        raise damaged(origin, f"it does not list the tokenizer {entry.tokenizer_name!r}")

    def part(self, entry: ShardSetEntry) -> ListedShardSet:
        own = Manifest.model_fields.keys() - CorpusKeys.model_fields.keys()
        content, top = entry.as_json(), self.model_dump(exclude_unset=True, exclude=own)
        corpus = content.pop("corpus", top) if isinstance(entry, DatasetEntry) else {}
        return ListedShardSet.model_validate(
            {"entry": content, "tokenizer": self.tokenizer(entry), "corpus": corpus}
        )

    def parts(self) -> list[ListedShardSet]:
        return list(map(self.part, self.entries))

    @classmethod
    def of(cls, parts: Iterable[ListedShardSet], libraries: dict[str, str]) -> Self:
        """List these datasets and blends. The keys at the top are those of the first dataset."""
        top, datasets, blends, tokenizers = None, [], [], dict[str, TokenizerEntry]()
        for part in parts:
            first = tokenizers.get(part.tokenizer.name, part.tokenizer)
            tokenizers[first.name] = first.replace(files=first.files | part.tokenizer.files)
            if isinstance(entry := part.entry, BlendEntry):
                blends.append(entry)
                continue
            top = top or part.corpus
            is_other = part.corpus.meta.differs_from(top.meta)
            datasets.append(entry.replace(corpus=part.corpus) if is_other else entry)
        return cls(
            **(top.as_json() if top else {}),
            format_version=FORMAT,
            libraries=libraries,
            tokenizer_specs=[each.source_spec for each in tokenizers.values() if each.source_spec],
            tokenizers=list(tokenizers.values()),
            datasets=datasets,
            blends=blends,
        )


def damaged(origin: object, cause: str) -> InputError:
    return InputError(
        f"{origin}: not the manifest of an export, or a damaged one ({cause}).\n"
        "Build or download it again, or tell whoever made it."
    )


def numbered(glob: str, count: int) -> list[str]:
    """Return the names of the first `count` shards that match `glob`."""
    return [glob.replace("*", f"{number:06d}", 1) for number in range(count)]
