"""Which format a file has. Its first bytes outrank its name."""

import re
import stat
from collections.abc import Callable
from pathlib import Path, PurePath

from tokenshard.documents.base import Format
from tokenshard.documents.compressed import CompressedJsonl, Decompress, gunzip, unzstd
from tokenshard.documents.jsonl import Jsonl
from tokenshard.documents.parquet import Parquet
from tokenshard.documents.text import Text
from tokenshard.errors import InputError

READABLE = "JSONL (.jsonl, .ndjson, .json), text (.txt), either as .gz or .zst, and Parquet"


def _jsonl(decompress: Decompress | None) -> Format:
    return CompressedJsonl(decompress) if decompress else Jsonl()


_BY_SUFFIX: dict[str, Callable[[Decompress | None], Format]] = {
    ".jsonl": _jsonl,
    ".ndjson": _jsonl,
    ".json": _jsonl,
    ".txt": Text,
    ".text": Text,
    ".parquet": lambda _: Parquet(),
    ".pq": lambda _: Parquet(),
}
_ARCHIVE_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd")
_ARCHIVES = {rb"\x1f\x8b": gunzip, rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": unzstd}
_UNREADABLE = {
    rb"version https://git-lfs": "a Git LFS pointer, not the file.\nRun `git lfs pull`.",
    rb"PK\x03\x04": "a zip archive.\nUnpack it.",
    rb"BZh[1-9]1AY&SY": "compressed with bzip2.\nUnpack it, or compress it with zstd.",
    rb"\xfd7zXZ\x00": "compressed with xz.\nUnpack it, or compress it with zstd.",
    rb"ARROW1\x00|\xff\xff\xff\xff": "an Arrow file.\nSave it as Parquet.",
    rb"\x88\xd8\x34\x01|\xa1\xd9\x34\x01": "a token shard.\nRun the workflow with docs_tokenizer.",
}


def _suffixes(name: str) -> tuple[str, bool]:
    """The suffix that names the content, and whether one for compression follows it."""
    path = PurePath(name.lower())
    if path.suffix in _ARCHIVE_SUFFIXES:
        return PurePath(path.stem).suffix, True
    return path.suffix, False


def is_recognised(name: str) -> bool:
    """Whether a file of this name, found in a folder, holds documents."""
    suffix, compressed = _suffixes(name)
    return suffix in _BY_SUFFIX or (compressed and not suffix[1:].isalpha())


def detect(path: Path) -> Format:
    """A file whose name and first bytes say nothing else is read as JSON lines."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise InputError(f"{path}: not a regular file.\nSave the documents to a file first.")
    with path.open("rb") as file:
        head = file.read(64)
    suffix, compressed = _suffixes(path.name)
    if head.startswith(b"PAR1\x15"):
        return Parquet()
    for magic, what in _UNREADABLE.items():
        if re.match(magic, head):
            raise InputError(f"{path}: this is {what}")
    if compressed and len(head) < 4:
        raise InputError(f"{path}:1: the archive is cut short.\nFetch or compress the file again.")
    decompress = next((read for magic, read in _ARCHIVES.items() if re.match(magic, head)), None)
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix](decompress)
    if suffix == ".tar" or not (decompress or re.match(rb"(\xef\xbb\xbf)?\s*([{\[]|$)", head)):
        raise InputError(f"{path}: the format is unknown.\nThe formats read are {READABLE}.")
    return _jsonl(decompress)
