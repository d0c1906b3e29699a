"""A data folder with its manifest: where the listed files are, and loading its tokenizers."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from tokenshard.config.transforms import IDENTITY
from tokenshard.errors import InputError
from tokenshard.files import inside, read_json, sha256_file
from tokenshard.formats.base import REBUILD, SPLITS
from tokenshard.manifest import NAME
from tokenshard.manifest.model import Manifest, ShardSetEntry, Stream, TokenizerEntry, numbered
from tokenshard.tokenizers import Options, Tokenizer, load

_DEEPEST = 3
"""The depth of a phase's folder, `blends/<blend>/<phase>`. A split's folder may be one deeper."""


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
        return cls(root, Manifest.parse(read_json(path), path))

    @classmethod
    def around(cls, folder: Path) -> "Listing | None":
        """Read the manifest of the data folder in which `folder` lies, if there is one."""
        for root in [folder, *folder.parents[: _DEEPEST + (folder.name in SPLITS)]]:
            within = folder.relative_to(root).parts[:1]
            if within in ((), ("datasets",), ("blends",)) and (root / NAME).is_file():
                return cls.read(root)
        return None

    @property
    def entries(self) -> list[ShardSetEntry]:
        return self.manifest.entries

    def path(self, name: str) -> Path:
        return inside(self.root, name, self.root / NAME)

    def intact(self, name: str, sha256: str | None) -> Path:
        """Return a listed file's path. Raise if it is missing, or lacks a hash that is given."""
        if not (path := self.path(name)).is_file():
            raise InputError(f"{path}: it is missing.\nBuild or download it again.")
        if sha256 and sha256_file(path) != sha256.lower():
            raise InputError(f"{path}: its SHA-256 is not the manifest's.\n{REBUILD}")
        return path

    def tokenizer(self, entry: ShardSetEntry) -> TokenizerEntry:
        return self.manifest.tokenizer(entry, self.root / NAME)

    def load(self, entry: ShardSetEntry) -> Tokenizer:
        """Load the tokenizer with the delimiter and the text transform that the manifest gives."""
        listed = self.tokenizer(entry)
        path = self.path(listed.model)
        options = Options(text_transform=listed.transform or IDENTITY)
        tokenizer = load(path, options)
        if tokenizer.bos_id != entry.bos_id and 0 <= entry.bos_id < tokenizer.vocab_size:
            return load(path, replace(options, delimiter=str(entry.bos_id)))
        return tokenizer

    def shards(self, entry: ShardSetEntry, stream: Stream) -> list[Path]:
        """Return the shards that the manifest lists for a stream, in order, present or not."""
        glob = self.path(stream.glob)
        if entry.files is not None:
            paths = self._matching(map(self.path, entry.files), stream)
            # A Megatron blend keeps each source apart, and lists them in turn.
            return paths if stream.sources else sorted(paths)
        return [glob.with_name(name) for name in numbered(glob.name, stream.shards)]

    def expected(self, entry: ShardSetEntry, stream: Stream) -> list[Path]:
        """Return the shards that must be present.

        parameter-golf's script downloads the whole manifest but only the first training shards.
        """
        paths = self.shards(entry, stream)
        while entry.files is None and stream.name != "val" and paths and not paths[-1].is_file():
            paths.pop()
        return paths

    def found(self, stream: Stream) -> list[Path]:
        """Return the files on disk that match the stream's glob, except for byte sidecars."""
        return sorted(self._matching(self.path(stream.glob).parent.glob("[!.]*"), stream))

    def sidecars(self, entry: ShardSetEntry) -> list[Path]:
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
