"""The files that a manifest offers for download or publishing, with their paths checked."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath

from tokenshard.errors import InputError
from tokenshard.files import inside
from tokenshard.formats import DEFAULT_FORMAT, FORMATS, ShardFormat
from tokenshard.formats.origins import is_origins_file
from tokenshard.manifest.model import (
    BlendEntry,
    Manifest,
    ShardSetEntry,
    Stream,
    TokenizerEntry,
    damaged,
    numbered,
)


@dataclass(frozen=True)
class ExportedShardSet:
    """A dataset or a blend. Files are named by their paths in the data folder, and stay within it.

    A shard is named by its file of tokens.
    """

    entry: ShardSetEntry
    tokenizer: TokenizerEntry
    folder: str
    tokenizer_files: list[str]
    """The tokenizer's files, with the model first."""
    shards: dict[str, list[str]] = field(default_factory=dict)
    """The shards of each split. Training shards are in the order that a partial download uses."""
    phases: dict[str, list[str]] = field(default_factory=dict)
    """The training shards of a blend, by phase."""
    sidecars: list[str] = field(default_factory=list)
    """The byte counts of each validation shard, in a dataset that has them."""

    @property
    def format(self) -> ShardFormat:
        return self.entry.format

    @property
    def transform(self) -> str | None:
        return self.tokenizer.transform

    @cached_property
    def hashes(self) -> dict[str, str]:
        """Each file's SHA-256. parameter-golf's manifests have none."""
        return self.entry.hashes | self.tokenizer.files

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

    def holding(self, hashes: dict[str, str]) -> ShardSetEntry:
        """Return the entry with only those of its files that have a hash in `hashes`."""
        order = {name: at for at, name in enumerate(self.hashes)}  # A blend's sources go by it.
        own = sorted(filter(hashes.__contains__, self.files), key=lambda name: order.get(name, 0))
        files = {name: hashes[name] for name in own if not is_origins_file(Path(name))}
        origins = {name: hashes[name] for name in own if name not in files}
        return self.entry.replace(path=self.folder, files=files, origins=origins)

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


def _is_portable(entry: ShardSetEntry) -> bool:
    """Say whether a download of the entry, or of its first shards, can be described.

    That needs the weights for any companion files, and a blend's origins. 0.1.0 had neither.
    """
    format_ = FORMATS.get(entry.settings.format)
    described = bool(entry.origins) or not isinstance(entry, BlendEntry)
    return format_ is not None and described and bool(entry.weights or not format_.companions)


class Export:
    def __init__(self, content: object, origin: object) -> None:
        self.manifest, self._origin = Manifest.parse(content, origin), origin

    @property
    def names(self) -> list[str]:
        """The names of the datasets that can be downloaded."""
        return [each.name for each in filter(_is_portable, self.manifest.datasets)]

    @property
    def blend_names(self) -> list[str]:
        return [each.name for each in filter(_is_portable, self.manifest.blends)]

    def shard_sets(self) -> list[ExportedShardSet]:
        return [*map(self.dataset, self.names), *map(self.blend, self.blend_names)]

    def dataset(self, name: str) -> ExportedShardSet:
        dataset = next(each for each in self.manifest.datasets if each.name == name)
        found = self._shard_set(dataset)
        for stream in dataset.streams:
            folder = PurePosixPath(found.folder, found.format.glob(stream.name)).parent
            found.shards[stream.name] = self._numbered(str(folder), stream.glob, stream.shards)
        if glob := dataset.val_bytes_glob:
            found.sidecars.extend(self._numbered(found.folder, glob, dataset.stats.files_val))
        return self._with_sound_weights(found)

    def blend(self, name: str) -> ExportedShardSet:
        blend = next(each for each in self.manifest.blends if each.name == name)
        found = self._shard_set(blend)

        def matching(stream: Stream, phase: str, split: str) -> list[str]:
            glob = f"{found.folder}/{phase}{found.format.glob(split)}"
            shards = [name for name in blend.files or () if fnmatchcase(name, glob)]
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

    def _shard_set(self, entry: ShardSetEntry) -> ExportedShardSet:
        """Check an entry's paths, and return it as a shard set with no shards filled in yet."""
        tokenizer = self.manifest.tokenizer(entry, self._origin)
        named = [tokenizer.model_path, tokenizer.path, tokenizer.vocab_path, *tokenizer.files]
        if not tokenizer.model:
            raise self._malformed(f"the tokenizer {tokenizer.name!r} has no file")
        tokenizer_files = [self._under("tokenizers", path) for path in named if path]
        folder = self._under(entry.section, f"{entry.section}/{entry.name}")
        inside(Path("the data folder"), entry.path, self._origin)
        for path in entry.hashes:
            self._under(folder, path)
        return ExportedShardSet(entry, tokenizer, folder, list(dict.fromkeys(tokenizer_files)))

    def _with_sound_weights(self, found: ExportedShardSet) -> ExportedShardSet:
        for phase, splits in found.entry.weights.items():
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
        return damaged(self._origin, cause)
