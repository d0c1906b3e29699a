"""What can be downloaded or published, by a manifest. Nothing in it is trusted.

Like parameter-golf's downloader, this asks less of a manifest than a `Listing` does.
"""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pydantic import Field

from tokenshard.engine.storage import Json
from tokenshard.errors import InputError
from tokenshard.files import inside
from tokenshard.manifest.listing import ListedTokenizer, Model, ShardCounts, Versioned, numbered


class _Settings(Model):
    format: str = "llmc"


class _Dataset(Model):
    name: str
    tokenizer_name: str
    stats: ShardCounts
    path: str | None = None
    val_glob: str = "fineweb_val_*.bin"
    train_glob: str = "fineweb_train_*.bin"
    val_bytes_glob: str | None = None
    settings: _Settings = Field(default_factory=_Settings)
    files: dict[str, str] = {}


class _Manifest(Versioned):
    tokenizers: list[ListedTokenizer]
    datasets: list[_Dataset]


@dataclass(frozen=True)
class ExportedDataset:
    """Files are named by their paths in the data folder, and all stay within it."""

    entry: Json
    tokenizer: Json
    folder: str
    shards: dict[str, list[str]]
    """By split."""
    sidecars: list[str]
    """The byte counts of each validation shard, in a dataset that has them."""
    transform: str | None
    tokenizer_files: list[str]
    """The model first."""
    hashes: dict[str, str]
    """parameter-golf's manifests have none."""


class Export:
    def __init__(self, manifest: Json, origin: object) -> None:
        self.manifest, self._origin = manifest, origin
        self._checked = _Manifest.parse(manifest, origin, self._malformed)

    @property
    def names(self) -> list[str]:
        """Of the datasets that are llm.c shards."""
        return [each.name for each in self._checked.datasets if each.settings.format == "llmc"]

    def dataset(self, name: str) -> ExportedDataset:
        at, dataset = next(d for d in enumerate(self._checked.datasets) if d[1].name == name)
        tokenizers = {each.name: n for n, each in enumerate(self._checked.tokenizers)}
        if dataset.tokenizer_name not in tokenizers:
            raise self._malformed(f"it does not list the tokenizer {dataset.tokenizer_name!r}")
        number = tokenizers[dataset.tokenizer_name]
        tokenizer = self._checked.tokenizers[number]
        named = [tokenizer.model_path, tokenizer.path, tokenizer.vocab_path, *tokenizer.files]
        if not tokenizer.model:
            raise self._malformed(f"the tokenizer {tokenizer.name!r} has no file")
        tokenizer_files = [self._under("tokenizers", path) for path in named if path]

        folder = self._under("datasets", f"datasets/{name}")
        for path in (dataset.path or folder, dataset.val_glob, dataset.train_glob):
            inside(Path("the data folder"), path, self._origin)
        for path in dataset.files:
            self._under(folder, path)
        shards = {
            "val": self._shards(folder, dataset.val_glob, dataset.stats.files_val),
            "train": self._shards(folder, dataset.train_glob, dataset.stats.files_train),
        }
        glob = dataset.val_bytes_glob
        return ExportedDataset(
            entry=self.manifest["datasets"][at],
            tokenizer=self.manifest["tokenizers"][number],
            folder=folder,
            shards=shards,
            sidecars=self._shards(folder, glob, dataset.stats.files_val) if glob else [],
            transform=tokenizer.transform,
            tokenizer_files=list(dict.fromkeys(tokenizer_files)),
            hashes=dataset.files | tokenizer.files,
        )

    def _shards(self, folder: str, glob: str, count: int) -> list[str]:
        if "*" not in (pattern := PurePosixPath(glob).name):
            raise self._malformed(f"{glob!r} is not a glob")
        return [f"{folder}/{name}" for name in numbered(pattern, count)]

    def _under(self, folder: str, name: str) -> str:
        path = inside(Path("the data folder"), name, self._origin).relative_to("the data folder")
        if Path(folder) not in path.parents or set(name) & set("{}\n"):
            raise self._malformed(f"the path {name!r} is not a plain one under {folder}/")
        return path.as_posix()

    def _malformed(self, cause: str) -> InputError:
        return InputError(
            f"{self._origin}: not the manifest of an export ({cause}).\n"
            "Check where it was taken from, or tell whoever made it."
        )
