"""The files that a manifest offers for download or publishing. Nothing in it is trusted.

Like parameter-golf's downloader, this asks less of a manifest than a `Listing` does.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Literal

from pydantic import Field

from tokenshard.engine.storage import Json
from tokenshard.errors import InputError
from tokenshard.files import inside
from tokenshard.formats import DEFAULT_FORMAT, FORMATS, ShardFormat
from tokenshard.formats.origins import is_origins_file
from tokenshard.manifest.listing import (
    ListedBlend,
    ListedTokenizer,
    Model,
    ShardCounts,
    Share,
    Stream,
    Versioned,
    numbered,
)

Weights = dict[str, dict[Literal["train", "valid", "test"], list[tuple[Share, str]]]]
"""By phase, which is "" for a dataset, and then by split: the weight and stem of each shard."""


class _Settings(Model):
    format: str = DEFAULT_FORMAT.name


class _Entry(Model):
    name: str
    tokenizer_name: str
    path: str | None = None
    settings: _Settings = Field(default_factory=_Settings)
    files: dict[str, str] = {}
    origins: dict[str, str] = {}
    weights: Weights = {}

    @property
    def is_portable(self) -> bool:
        """Whether the entry's format is known, and its companion files can be written elsewhere.

        Earlier releases did not record the weights from which companion files are made.
        """
        format_ = FORMATS.get(self.settings.format)
        return format_ is not None and bool(self.weights or not format_.companions)


class _Dataset(_Entry):
    stats: ShardCounts
    val_glob: str = "fineweb_val_*.bin"
    train_glob: str = "fineweb_train_*.bin"
    val_bytes_glob: str | None = None


class _Manifest(Versioned):
    tokenizers: list[ListedTokenizer]
    datasets: list[_Dataset]
    blends: list[_Entry] = []


class _OneBlend(Versioned):
    blend: ListedBlend


@dataclass(frozen=True)
class ExportedShardSet:
    """A dataset or a blend. Files are named by their paths in the data folder, and stay within it.

    A shard is named by its file of tokens.
    """

    entry: Json
    tokenizer: Json
    folder: str
    format: ShardFormat
    transform: str | None
    tokenizer_files: list[str]
    """The tokenizer's files, with the model first."""
    hashes: dict[str, str]
    """Each file's SHA-256. parameter-golf's manifests have none."""
    weights: Weights
    shards: dict[str, list[str]] = field(default_factory=dict)
    """The shards of each split. Training shards are in the order that a partial download uses."""
    phases: dict[str, list[str]] = field(default_factory=dict)
    """The training shards of a blend, by phase."""
    sidecars: list[str] = field(default_factory=list)
    """The byte counts of each validation shard, in a dataset that has them."""

    @property
    def section(self) -> str:
        return self.folder.partition("/")[0]

    @property
    def stats(self) -> Json:
        """The entry's `stats`; for a blend, the same counts are derived from its phases."""
        if not self.phases:
            return dict(self.entry["stats"])
        return {
            "files_train": len(self.shards["train"]),
            "tokens_train": sum(phase.get("tokens") or 0 for phase in self.entry["phases"]),
            "tokens_val": self.entry["val"].get("tokens"),
        }

    @cached_property
    def parts(self) -> dict[str, list[str]]:
        """The files of each shard: those that a trainer reads, and its origins if it has them."""
        parts = {}
        for shard in (shard for split in self.shards.values() for shard in split):
            origins = [name for name in [self.origins_of(shard)] if name in self.hashes]
            parts[shard] = [*map(Path.as_posix, self.format.files(self.stem(shard))), *origins]
        return parts

    @cached_property
    def true_counts(self) -> list[str]:
        """The files of `val_bytes`: hashed files directly in the folder, not shards or sidecars."""
        known = {*self.sidecars, *(name for part in self.parts.values() for name in part)}
        own = (Path(name) for name in self.hashes if name not in known)
        return [
            p.as_posix() for p in own if p.parent == Path(self.folder) and DEFAULT_FORMAT.owns(p)
        ]

    @property
    def files(self) -> list[str]:
        """Every file in the folder of this dataset or blend."""
        return [*self.files_of(self.parts), *self.sidecars, *self.true_counts]

    def files_of(self, shards: Iterable[str]) -> list[str]:
        return [name for shard in shards for name in self.parts[shard]]

    def contents(self, hashes: dict[str, str]) -> Json:
        """Return the keys of its entry that list files, given the hash of each that is there."""
        order = {name: at for at, name in enumerate(self.hashes)}  # A blend's sources go by it.
        own = sorted(filter(hashes.__contains__, self.files), key=lambda name: order.get(name, 0))
        listed: Json = {"files": {}}
        for name in own:
            key = "origins" if is_origins_file(Path(name)) else "files"
            listed.setdefault(key, {})[name] = hashes[name]
        return listed | ({"origins": listed.get("origins", {})} if "origins" in self.entry else {})

    def stem(self, shard: str) -> Path:
        return Path(shard.removesuffix(self.format.suffixes[0]))

    def origins_of(self, shard: str) -> str:
        return self.format.origins_path(self.stem(shard)).as_posix()

    def leading(self, count: int) -> list[str]:
        """Return the first training shards, and more if a phase would otherwise lack a source."""
        before = 0
        for shards in self.phases.values():
            if before < count < before + len(shards):
                count = max(count, before + len(set(map(series, shards))))
            before += len(shards)
        return self.shards["train"][:count]


def series(shard: str) -> str:
    """Return a shard's name without its number. A format may give each source a series."""
    return shard.rpartition("_")[0]


def _evenly(shards: list[str]) -> list[str]:
    """Order shards so that any prefix has about the same part of each series."""
    sizes, seen, places = Counter(map(series, shards)), Counter[str](), {}
    for shard in shards:
        places[shard] = seen[series(shard)] / sizes[series(shard)]
        seen[series(shard)] += 1
    return sorted(shards, key=places.__getitem__)


class Export:
    def __init__(self, manifest: Json, origin: object) -> None:
        self.manifest, self._origin = manifest, origin
        self._checked = _Manifest.parse(manifest, origin, self._malformed)

    @property
    def names(self) -> list[str]:
        """The names of the datasets that can be downloaded."""
        return [each.name for each in self._checked.datasets if each.is_portable]

    @property
    def blend_names(self) -> list[str]:
        """The names of the blends that can be downloaded.

        A blend needs origins, since nothing else says what its first few shards hold.
        """
        return [each.name for each in self._checked.blends if each.is_portable and each.origins]

    def shard_sets(self) -> list[ExportedShardSet]:
        return [*map(self.dataset, self.names), *map(self.blend, self.blend_names)]

    def dataset(self, name: str) -> ExportedShardSet:
        at, dataset = next(d for d in enumerate(self._checked.datasets) if d[1].name == name)
        found, stats = self._shard_set("datasets", at, dataset), dataset.stats
        for split, glob, count in (
            ("val", dataset.val_glob, stats.files_val),
            ("train", dataset.train_glob, stats.files_train),
        ):
            folder = PurePosixPath(found.folder, found.format.glob(split)).parent
            found.shards[split] = self._numbered(str(folder), glob, count)
        if glob := dataset.val_bytes_glob or "":
            found.sidecars.extend(self._numbered(found.folder, glob, stats.files_val))
        return self._with_sound_weights(found)

    def blend(self, name: str) -> ExportedShardSet:
        at, entry = next(b for b in enumerate(self._checked.blends) if b[1].name == name)
        found = self._shard_set("blends", at, entry)
        blend = _OneBlend.parse({"blend": found.entry}, self._origin, self._malformed).blend

        def matching(stream: Stream, phase: str, split: str) -> list[str]:
            glob = f"{found.folder}/{phase}{found.format.glob(split)}"
            shards = [name for name in entry.files if fnmatchcase(name, glob)]
            shards = [name for name in shards if name.count("/") == glob.count("/")]
            if stream.glob != self._under(found.folder, glob) or len(shards) != stream.shards:
                raise self._malformed(f"its files are not the shards of {stream.glob!r}")
            return shards

        for stream in blend.held_out:
            found.shards[stream.name] = matching(stream, "", stream.name)
        for phase in blend.phases:
            found.phases[phase.name] = _evenly(matching(phase, f"{phase.name}/", "train"))
        found.shards["train"] = [shard for shards in found.phases.values() for shard in shards]
        return self._with_sound_weights(found)

    def _shard_set(self, section: str, at: int, entry: _Entry) -> ExportedShardSet:
        """Check an entry's paths, and return it as a shard set with no shards filled in yet."""
        tokenizers = {each.name: n for n, each in enumerate(self._checked.tokenizers)}
        if entry.tokenizer_name not in tokenizers:
            raise self._malformed(f"it does not list the tokenizer {entry.tokenizer_name!r}")
        number = tokenizers[entry.tokenizer_name]
        tokenizer = self._checked.tokenizers[number]
        named = [tokenizer.model_path, tokenizer.path, tokenizer.vocab_path, *tokenizer.files]
        if not tokenizer.model:
            raise self._malformed(f"the tokenizer {tokenizer.name!r} has no file")
        tokenizer_files = [self._under("tokenizers", path) for path in named if path]

        folder = self._under(section, f"{section}/{entry.name}")
        inside(Path("the data folder"), entry.path or folder, self._origin)
        for path in [*entry.files, *entry.origins]:
            self._under(folder, path)
        return ExportedShardSet(
            entry=self.manifest[section][at],
            tokenizer=self.manifest["tokenizers"][number],
            folder=folder,
            format=FORMATS[entry.settings.format],
            transform=tokenizer.transform,
            tokenizer_files=list(dict.fromkeys(tokenizer_files)),
            hashes=entry.files | entry.origins | tokenizer.files,
            weights=entry.weights,
        )

    def _with_sound_weights(self, found: ExportedShardSet) -> ExportedShardSet:
        for phase, splits in found.weights.items():
            self._under(found.folder, f"{found.folder}/{phase or 'itself'}")
            shards = {stem + found.format.suffixes[0] for s in splits.values() for _, stem in s}
            if phase not in (found.phases or [""]) or shards - found.parts.keys():
                raise self._malformed(f"{found.folder} has weights for shards that it lacks")
        return found

    def _numbered(self, folder: str, glob: str, count: int) -> list[str]:
        inside(Path("the data folder"), glob, self._origin)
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
