"""Detecting a file's format. Its first bytes take precedence over its name."""

import codecs
import re
import stat
from pathlib import Path

from tokenshard.documents import jsonl, names
from tokenshard.documents.arrow import Arrow
from tokenshard.documents.base import Format, Reading
from tokenshard.documents.compression import WIDE_MARKS, Compression, compression_of
from tokenshard.documents.content import Content
from tokenshard.documents.delimited import Csv
from tokenshard.documents.json_items import JsonItems
from tokenshard.documents.parquet import Parquet
from tokenshard.documents.text import Text
from tokenshard.errors import InputError
from tokenshard.files import refuse_lfs_pointer

_HEAD_BYTES = 2**16
_UNREADABLE = {
    rb"PK\x03\x04": "a zip archive.\nUnpack it; if it is a spreadsheet, save it as CSV.",
    rb"\x88\xd8\x34\x01|\xa1\xd9\x34\x01": "a token shard.\nRun the workflow with docs_tokenizer.",
}


def detect(path: Path, reading: Reading | None = None) -> Format:
    """Return a file's format, going by its first bytes, then `read_as`, its name and its text."""
    reading = reading or Reading()
    if reading.format:
        return reading.format
    if not stat.S_ISREG(path.stat().st_mode):
        raise InputError(f"{path}: not a regular file.\nSave the documents to a file first.")
    with path.open("rb") as file:
        head = file.read(64)
    named = names.format_name(path.name)
    if head.startswith(b"PAR1\x15"):
        return Parquet()
    if head.startswith((b"ARROW1\0", b"\xff\xff\xff\xff")):
        return Arrow()
    refuse_lfs_pointer(path, head)
    for magic, what in _UNREADABLE.items():
        if re.match(magic, head):
            raise InputError(f"{path}: this is {what}")
    if named in ("parquet", "arrow"):
        return Parquet() if named == "parquet" else Arrow()
    if names.uncompressed_name(path.name) != path.name and len(head) < 4:
        raise InputError(f"{path}:1: the archive is cut short.\nFetch or compress the file again.")
    if names.suffix(path.name) in (".tar", ".tgz"):
        raise InputError(f"{path}: this is a tar archive.\nUnpack it.")
    compression = compression_of(head)
    seekable = not (compression or head.startswith(tuple(WIDE_MARKS)))
    match kind := reading.read_as or named or _by_content(path, compression, reading):
        case "text":
            return Text(compression, seekable)
        case "csv":
            return Csv(compression, seekable, ",")
        case "tsv" | "plain_tsv":
            return Csv(compression, seekable, "\t")
    # Trust the name of a compressed JSON lines file, to avoid decompressing its start twice.
    if kind == "json" or not (compression or reading.read_as):
        head = _head(path, compression)
        if (in_array := bool(jsonl.ARRAY.match(head))) or jsonl.INDENTED.match(head):
            return JsonItems(compression, seekable, in_array)
    return jsonl.Jsonl(compression, seekable)


def _head(path: Path, compression: Compression | None) -> bytes:
    """Return the start of a file's text, without any byte-order mark or white space before it."""
    content = Content(path, compression)
    content.fill(_HEAD_BYTES)
    return bytes(content.held[:_HEAD_BYTES]).removeprefix(codecs.BOM_UTF8).lstrip()


def _by_content(path: Path, compression: Compression | None, reading: Reading) -> str:
    """Return the format of a file whose name states none.

    Source trees hold JSON under other suffixes, such as notebooks. Where `include` chose such a
    file, it is text unless it has the text's field on its first line, or an object on each line.
    """
    head = _head(path, compression).decode(errors="replace")
    is_json = not head or re.match(r'(\[\s*)?\{\s*"', head)
    if is_json and reading.include and names.suffix(path.name):
        field = re.escape(str(reading.text_fields[0]).partition(".")[0])
        is_json = re.match(rf'.*"{field}"\s*:|.*\}}\s*\n\{{"', head)
    if is_json:
        return "json"
    if reading.include:
        return "text"
    raise InputError(
        f"{path}: neither its name nor its content says what its format is.\n"
        "Set `read_as` to one of jsonl, json, text, csv, tsv and plain_tsv."
    )


def is_one_document(path: Path, reading: Reading) -> bool:
    """Say whether the file is plain text read with no separator, and so is a single document."""
    return not reading.text_separator and isinstance(detect(path, reading), Text)


def field_names(path: Path, reading: Reading) -> list[str]:
    """Return the file's top-level columns, or the keys that its first lines have."""
    return detect(path, reading).field_names(path, reading)
