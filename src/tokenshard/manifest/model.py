"""The content of manifest.json: ours of any release, or parameter-golf's. None of it is trusted.

Only what parameter-golf's downloader needs is required. Unknown keys are kept, and a key that was
never set is never written.
"""

import json
from abc import abstractmethod
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from tokenshard.config.reading import ReadAs
from tokenshard.config.transforms import listed_transform
from tokenshard.engine.storage import Json
from tokenshard.errors import InputError
from tokenshard.formats import DEFAULT_FORMAT, FORMATS, Delimiters, ShardFormat, Vocabulary
from tokenshard.manifest import FORMAT, FORMAT_KEY

Count = Annotated[int, Field(ge=0, lt=2**63)]
Id = Annotated[int, Field(ge=-1, lt=2**32)]
Share = Annotated[float, Field(ge=0, allow_inf_nan=False)]
ShardCount = Annotated[int, Field(ge=0, le=10**6)]
Name = Annotated[str, Field(max_length=4096)]
Hashes = dict[Name, Name]
"""Each file's SHA-256, by its path in the data folder."""
Weights = dict[str, dict[Literal["train", "valid", "test"], list[tuple[Share, str]]]]
"""By phase, which is "" for a dataset, and then by split: the weight and stem of each shard."""


class Model(BaseModel):
    model_config = ConfigDict(defer_build=True, extra="allow", protected_namespaces=())

    def as_json(self) -> Json:
        content: Json = json.loads(json.dumps(self.model_dump(exclude_unset=True)))
        return content

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class TokenizerEntry(Model):
    name: Name
    model_path: Name | None = None
    path: Name | None = None
    vocab_path: Name | None = None
    text_transform: Name | None = None
    source_spec: Any = None
    sha256: Name | None = None
    files: Hashes = {}
    training: Json = {}

    @property
    def model(self) -> str:
        return self.model_path or self.path or ""

    @property
    def transform(self) -> str | None:
        """Our name for its text transform, or the manifest's for one that we do not implement."""
        return listed_transform(self.text_transform)


class ReadFile(Model):
    """A file of documents that the build read."""

    name: str
    sha256: Name


class DocumentsMeta(Model):
    remote_repo_id: Name | None = None
    docs_sha256: Name | None = None
    docs_skipped: Count = 0
    docs_tokenizer_sha256: Name | None = None
    files: list[ReadFile] = []
    val_files: list[ReadFile] = []
    """The files from which validation comes, if those are not among `files`."""
    listing: Json | None = None
    """The number of a remote corpus's `files`, and their `fingerprint`. Not all need be read."""


class CorpusKeys(Model):
    """parameter-golf's description of the documents from which the datasets were made."""

    version: Any = None
    num_docs: Count | None = None
    num_val_docs: Count | None = None
    shuffle_seed: Any = None
    shard_size: Count | None = None
    append_eos: bool | None = None
    docs_jsonl: str | None = None
    docs_meta: DocumentsMeta | None = None

    @property
    def docs_sha256(self) -> str | None:
        return self.docs_meta.docs_sha256 if self.docs_meta else None


class EntrySettings(Model):
    format: Name = DEFAULT_FORMAT.name
    add_bos: bool | None = None
    add_eos: bool | None = None
    subset: str | None = None
    split: str | None = None
    read_as: ReadAs | None = None
    text_field: str | Annotated[int, Field(gt=0)] = "text"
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
    sources: list[SourceShare] = []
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
    tokenizer_sha256: Name | None = None
    vocab_size: Annotated[int, Field(gt=0, le=2**32)] = 0
    bos_id: Id = -1
    eos_id: Id = -1
    settings: EntrySettings = Field(default_factory=EntrySettings)
    held_out_apart: bool = False
    """Whether the build kept every copy of a held-out document out of training."""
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
        vocabulary = Vocabulary(self.vocab_size, self.bos_id, self.eos_id, "", *added)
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
    stats: Stats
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


class BlendEntry(ShardSetEntry):
    section = "blends"

    val: Stream
    test: Stream
    phases: list[Stream]

    @property
    def held_out(self) -> list[Stream]:
        return [self.val.replace(name="val"), self.test.replace(name="test")]

    @property
    def training(self) -> list[Stream]:
        return self.phases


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

    def corpus(self, entry: ShardSetEntry) -> CorpusKeys:
        """Return the description of a dataset's documents. A blend's is empty."""
        if not isinstance(entry, DatasetEntry):
            return CorpusKeys()
        keys = self.model_fields_set & CorpusKeys.model_fields.keys()
        return entry.corpus or CorpusKeys(**{key: getattr(self, key) for key in keys})

    def parts(self) -> "list[ListedShardSet]":
        return [self.part(entry) for entry in self.entries]

    def part(self, entry: ShardSetEntry) -> "ListedShardSet":
        return ListedShardSet(entry, self.tokenizer(entry), self.corpus(entry))

    @classmethod
    def of(cls, parts: "Iterable[ListedShardSet]", libraries: dict[str, str]) -> Self:
        """List these datasets and blends. The keys at the top are those of the first dataset."""
        top, datasets, blends, tokenizers = None, [], [], dict[str, TokenizerEntry]()
        for entry, tokenizer, corpus in parts:
            first = tokenizers.get(tokenizer.name, tokenizer)
            tokenizers[first.name] = first.replace(files=first.files | tokenizer.files)
            if isinstance(entry, BlendEntry):
                blends.append(entry)
                continue
            top, content = top or corpus, entry.as_json()
            content.pop("corpus", None)
            if corpus.docs_meta != top.docs_meta:
                content["corpus"] = corpus
            datasets.append(DatasetEntry(**content))
        return cls(
            **(top.as_json() if top else {}),
            format_version=FORMAT,
            libraries=libraries,
            tokenizer_specs=[each.source_spec for each in tokenizers.values()],
            tokenizers=list(tokenizers.values()),
            datasets=datasets,
            blends=blends,
        )


class ListedShardSet(NamedTuple):
    """All that a manifest says of one dataset or blend."""

    entry: ShardSetEntry
    tokenizer: TokenizerEntry
    corpus: CorpusKeys


def damaged(origin: object, cause: str) -> InputError:
    return InputError(
        f"{origin}: not the manifest of an export, or a damaged one ({cause}).\n"
        "Build or download it again, or tell whoever made it."
    )


def numbered(glob: str, count: int) -> list[str]:
    """Return the names of the first `count` shards that match `glob`."""
    return [glob.replace("*", f"{number:06d}", 1) for number in range(count)]
