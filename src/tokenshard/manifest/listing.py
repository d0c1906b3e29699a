"""What a manifest promises, ours or parameter-golf's. Nothing in it is trusted."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tokenshard.config.fields import FormatName
from tokenshard.config.transforms import IDENTITY, listed_transform
from tokenshard.errors import InputError
from tokenshard.files import inside, read_json
from tokenshard.formats import DEFAULT_FORMAT, FORMATS, Delimiters, ShardFormat, Vocabulary
from tokenshard.manifest import FORMAT, FORMAT_KEY, NAME
from tokenshard.tokenizers import Options, Tokenizer, load

Count = Annotated[int, Field(ge=0, lt=2**63)]
Id = Annotated[int, Field(ge=-1, lt=2**32)]
Share = Annotated[float, Field(ge=0, allow_inf_nan=False)]
ShardCount = Annotated[int, Field(ge=0, le=10**6)]
Text = Annotated[str, Field(max_length=4096)]
_UNITS = ("files", "docs", "tokens")


class Model(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Versioned(Model):
    """The base of the models of a whole manifest, which carries a format version."""

    format_version: int = FORMAT

    @classmethod
    def parse(cls, content: object, origin: object, malformed: Callable[[str], InputError]) -> Self:
        """Validate `content`. On a fault, raise the error that `malformed` makes from the cause."""
        version = content.get(FORMAT_KEY) if isinstance(content, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise InputError(f"{origin}: a newer tokenshard wrote this.\nUpgrade tokenshard.")
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(map(str, fault["loc"])) or "the top level"
            cause = "Input should be an object" if fault["type"] == "model_type" else fault["msg"]
            raise malformed(f"{key}: {cause}") from error


class ListedTokenizer(Model):
    name: Text
    model_path: Text | None = None
    path: Text | None = None
    vocab_path: Text | None = None
    text_transform: Text | None = None
    source_spec: Any = None
    files: dict[Text, Text] = {}

    @property
    def model(self) -> str:
        return self.model_path or self.path or ""

    @property
    def transform(self) -> str | None:
        """Our name for its text transform, or the manifest's for one that we do not implement."""
        return listed_transform(self.text_transform)


class _Settings(Model):
    format: FormatName = DEFAULT_FORMAT.name
    add_bos: bool | None = None
    add_eos: bool | None = None
    text_field: Text = "text"
    text_separator: Text | None = None
    include: list[Text] = []
    shuffle: Text = "none"


class ShardCounts(Model):
    files_val: ShardCount
    files_train: ShardCount


class _Stats(ShardCounts):
    docs_val: Count | None = None
    docs_train: Count | None = None
    tokens_val: Count | None = None
    tokens_train: Count | None = None


class _ValidationBytes(Model):
    text: Count


class ListedSource(Model):
    name: Text
    docs: Count
    tokens: Count
    planned_share: Share = 0
    share: Share = 0
    epochs: Share = 0


class Stream(Model):
    """Shards that are read one after another: a split, or a phase of a blend."""

    name: Text = ""
    glob: Text
    sidecar_glob: Text | None = None
    """The byte sidecars, which `glob` matches too, although they hold no tokens."""
    shards: ShardCount
    docs: Count | None = None
    tokens: Count | None = None
    sources: list[ListedSource] = []


class _Dropped(Model):
    docs: Count
    tokens: Count


class _CuratedSource(Model):
    name: Text
    where: str | None = None
    dedup: Text = "none"
    dropped: dict[Text, _Dropped]


class _MatchedItem(Model):
    file: Text
    line: Count
    docs: Count


class _Items(Model):
    count: Count
    ignored: Count
    most_matched: list[_MatchedItem]


class Curation(Model):
    """The documents that curation dropped: their counts, and the file that lists them."""

    path: Text
    sha256: Text
    sources: list[_CuratedSource]
    items: _Items | None = None


class Entry(Model):
    """A dataset or a blend."""

    name: Text
    path: Text
    tokenizer_name: Text
    vocab_size: Annotated[int, Field(gt=0, le=2**32)]
    bos_id: Id
    eos_id: Id = -1
    settings: _Settings = Field(default_factory=_Settings)
    validation_bytes: _ValidationBytes | None = None
    curation: Curation | None = None
    published: object = None
    """Where it was downloaded from."""
    files: dict[Text, Text] | None = None
    """Each file's SHA-256. This is None for parameter-golf's manifests, which have no hashes."""
    origins: dict[Text, Text] = {}

    @property
    def format(self) -> ShardFormat:
        return FORMATS[self.settings.format]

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


class ListedDataset(Entry):
    val_glob: Text
    train_glob: Text
    val_bytes_glob: Text | None = None
    stats: _Stats

    @property
    def held_out(self) -> list[Stream]:
        return [self._stream("val", self.val_glob, self.val_bytes_glob)]

    @property
    def training(self) -> list[Stream]:
        return [self._stream("train", self.train_glob)]

    def _stream(self, split: str, glob: str, sidecars: str | None = None) -> Stream:
        files, docs, tokens = (getattr(self.stats, f"{unit}_{split}") for unit in _UNITS)
        return Stream(
            name=split, glob=glob, sidecar_glob=sidecars, shards=files, docs=docs, tokens=tokens
        )


class ListedBlend(Entry):
    val: Stream
    test: Stream
    phases: list[Stream]

    @property
    def held_out(self) -> list[Stream]:
        return [getattr(self, name).model_copy(update={"name": name}) for name in ("val", "test")]

    @property
    def training(self) -> list[Stream]:
        return self.phases


class _DocumentsMeta(Model):
    docs_sha256: Text | None = None
    docs_skipped: Count = 0
    docs_tokenizer_sha256: Text | None = None


class Manifest(Versioned):
    num_docs: Count | None = None
    shard_size: Count | None = None
    docs_jsonl: Text | None = None
    docs_meta: _DocumentsMeta | None = None
    tokenizers: list[ListedTokenizer]
    datasets: list[ListedDataset]
    blends: list[ListedBlend] = []


@dataclass(frozen=True)
class Listing:
    root: Path
    manifest: Manifest

    @classmethod
    def read(cls, root: Path) -> "Listing":
        path = root / NAME
        if not path.is_file():
            raise InputError(
                f"{path}: no such file.\nName the data folder of a finished build or download."
            )

        def damaged(cause: str) -> InputError:
            return InputError(
                f"{path}: the manifest is damaged ({cause}).\nBuild or download it again."
            )

        return cls(root, Manifest.parse(read_json(path), path, damaged))

    @property
    def entries(self) -> list[Entry]:
        return [*self.manifest.datasets, *self.manifest.blends]

    def path(self, name: str) -> Path:
        return inside(self.root, name, self.root / NAME)

    def tokenizer(self, entry: Entry) -> ListedTokenizer:
        for tokenizer in self.manifest.tokenizers:
            if tokenizer.name == entry.tokenizer_name:
                return tokenizer
        raise InputError(
            f"{self.root / NAME}: it does not list the tokenizer {entry.tokenizer_name!r}.\n"
            "Build or download it again."
        )

    def load(self, entry: Entry) -> Tokenizer:
        """Load the tokenizer with the delimiter and the text transform that the manifest gives."""
        listed = self.tokenizer(entry)
        path, options = (
            self.path(listed.model),
            Options(text_transform=listed.transform or IDENTITY),
        )
        tokenizer = load(path, options)
        if tokenizer.bos_id != entry.bos_id and 0 <= entry.bos_id < tokenizer.vocab_size:
            return load(path, replace(options, delimiter=str(entry.bos_id)))
        return tokenizer

    def shards(self, entry: Entry, stream: Stream) -> list[Path]:
        """Return the shards that the manifest lists for a stream, in order, present or not."""
        glob = self.path(stream.glob)
        if entry.files is not None:
            paths = self._matching(map(self.path, entry.files), stream)
            # A Megatron blend keeps each source apart, and lists them in turn.
            return paths if stream.sources else sorted(paths)
        return [glob.with_name(name) for name in numbered(glob.name, stream.shards)]

    def found(self, stream: Stream) -> list[Path]:
        """Return the files on disk that match the stream's glob, except for byte sidecars."""
        return sorted(self._matching(self.path(stream.glob).parent.glob("[!.]*"), stream))

    def sidecars(self, entry: Entry) -> list[Path]:
        """Return the byte sidecar of each validation shard, if the entry promises them."""
        stream = entry.streams[0]
        if not stream.sidecar_glob:
            return []
        glob = self.path(stream.sidecar_glob)
        return [glob.with_name(name) for name in numbered(glob.name, stream.shards)]

    def _matching(self, paths: Iterable[Path], stream: Stream) -> list[Path]:
        glob, unless = self.path(stream.glob), Path(stream.sidecar_glob or "").name
        return [
            path
            for path in paths
            if path.parent == glob.parent
            and fnmatchcase(path.name, glob.name)
            and not fnmatchcase(path.name, unless)
        ]

    def documents(self) -> Path | None:
        """Return the path of the documents if they are in the data folder, or else None."""
        name = self.manifest.docs_jsonl
        return self.path(name) if name and self.path(name).is_file() else None


def numbered(glob: str, count: int) -> list[str]:
    """Return the names of the first `count` shards that match `glob`."""
    return [glob.replace("*", f"{number:06d}", 1) for number in range(count)]
