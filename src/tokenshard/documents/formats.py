"""Detecting a file's format. Its first bytes take precedence over its name."""

import re
import stat
from functools import lru_cache
from pathlib import Path, PurePath

from tokenshard.documents.arrow import Arrow
from tokenshard.documents.base import Format, Reading
from tokenshard.documents.content import COMPRESSIONS, WIDE_MARKS, compression_of
from tokenshard.documents.delimited import Csv
from tokenshard.documents.jsonl import Jsonl
from tokenshard.documents.parquet import Parquet
from tokenshard.documents.text import Text
from tokenshard.errors import InputError

READABLE = (
    "JSON lines (.jsonl, .ndjson, .json), text (.txt), CSV and TSV, "
    "each also as .gz, .zst, .xz or .bz2; Parquet; and Arrow"
)
_BY_SUFFIX = {
    ".jsonl": "JSON lines",
    ".ndjson": "JSON lines",
    ".json": "JSON lines",
    ".txt": "text",
    ".text": "text",
    ".parquet": "Parquet",
    ".pq": "Parquet",
    ".arrow": "Arrow",
    ".feather": "Arrow",
    ".csv": "CSV",
    ".tsv": "TSV",
}
_ARCHIVE_SUFFIXES = {suffix: each.name for each in COMPRESSIONS for suffix in each.suffixes}
_SECOND_CHOICE = {"Arrow", "CSV", "TSV", "xz", "bzip2"}
_UNREADABLE = {
    rb"version https://git-lfs": "a Git LFS pointer, not the file.\nRun `git lfs pull`.",
    rb"PK\x03\x04": "a zip archive.\nUnpack it; if it is a spreadsheet, save it as CSV.",
    rb"\x88\xd8\x34\x01|\xa1\xd9\x34\x01": "a token shard.\nRun the workflow with docs_tokenizer.",
}


def uncompressed_name(name: str) -> str:
    """Return `name` without its suffix for compression, if it has one."""
    stem, dot, suffix = name.rpartition(".")
    return stem if dot + suffix.lower() in _ARCHIVE_SUFFIXES else name


def _suffix(name: str) -> str:
    return PurePath(uncompressed_name(name)).suffix.lower()


@lru_cache(maxsize=2**16)  # Listing a folder asks several times for each file.
def format_name(name: str) -> str | None:
    """Return the format that a file of this name has if it is found in a folder, or None."""
    suffix = _suffix(name)
    numbered_archive = uncompressed_name(name) != name and not suffix[1:].isalpha()
    return _BY_SUFFIX.get(suffix, "JSON lines" if numbered_archive else None)


def is_recognised(name: str) -> bool:
    """Whether a file of this name, found in a folder, holds documents."""
    return format_name(name) is not None


def is_second_choice(name: str) -> bool:
    """Say whether this file is read only if its folder has no files in a preferred format."""
    compression = _ARCHIVE_SUFFIXES.get(PurePath(name).suffix.lower())
    return bool({format_name(name), compression} & _SECOND_CHOICE)


def detect(path: Path, reading: Reading | None = None) -> Format:
    """Return a file's format, which is JSON lines unless its name or first bytes say otherwise."""
    if reading and reading.format:
        return reading.format
    if not stat.S_ISREG(path.stat().st_mode):
        raise InputError(f"{path}: not a regular file.\nSave the documents to a file first.")
    with path.open("rb") as file:
        head = file.read(64)
    if head.startswith(b"PAR1\x15"):
        return Parquet()
    if head.startswith((b"ARROW1\0", b"\xff\xff\xff\xff")):
        return Arrow()
    for magic, what in _UNREADABLE.items():
        if re.match(magic, head):
            raise InputError(f"{path}: this is {what}")
    compression, suffix = compression_of(head), _suffix(path.name)
    if uncompressed_name(path.name) != path.name and len(head) < 4:
        raise InputError(f"{path}:1: the archive is cut short.\nFetch or compress the file again.")
    name = format_name(path.name)
    if name is None and reading and reading.include and suffix != ".tar":
        name = "text"
    seekable = not (compression or head.startswith(tuple(WIDE_MARKS)))
    match name:
        case "Parquet":
            return Parquet()
        case "Arrow":
            return Arrow()
        case "text":
            return Text(compression, seekable)
        case "CSV" | "TSV":
            return Csv(compression, seekable, "," if name == "CSV" else "\t")
    looks_like_json = compression or re.match(rb"(\xef\xbb\xbf)?\s*([{\[]|$)", head)
    if suffix == ".tar" or not (name or looks_like_json):
        raise InputError(
            f"{path}: the format is unknown.\nThe formats read are {READABLE}. "
            "To read it as plain text, name it in `include`."
        )
    return Jsonl(compression, seekable)


def is_one_document(path: Path, reading: Reading) -> bool:
    """Say whether the file is plain text read with no separator, and so is a single document."""
    return not reading.text_separator and isinstance(detect(path, reading), Text)


def field_names(path: Path, reading: Reading) -> list[str]:
    """Return the file's top-level columns, or the keys that its first lines have."""
    return detect(path, reading).field_names(path, reading)
