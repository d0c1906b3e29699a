"""OLMo-core's files: bare tokens in a .npy that has no header, and a .csv.gz of documents."""

import gzip
import re
import warnings
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tokenshard.errors import InputError
from tokenshard.formats.base import REBUILD, Bounds, Piece, Shard, ShardFormat, VocabularyFacts
from tokenshard.formats.origins import Origins
from tokenshard.ids import id_dtype

_BLOCK_ROWS = 2**14


class Olmo(ShardFormat):
    name, title = "olmo", "OLMo"
    summary = (
        "A shard in OLMo's format has bare little-endian tokens in `.npy`, as uint16 up to a "
        "vocabulary of 65,536 and else as uint32, and each document's start and end in `.csv.gz`."
    )
    suffixes = (".npy", ".csv.gz")
    delimiter_first, whole_documents, folder_per_split = False, True, True
    states_origins = scores_by_file = True

    def write(
        self,
        files: Sequence[BinaryIO],
        pieces: Iterable[Piece],
        tokens: int,
        vocabulary: VocabularyFacts,
        origins: Origins | None = None,
    ) -> None:
        bounds = self._write_documents(
            files[0], pieces, tokens, vocabulary, id_dtype(vocabulary.size)
        )
        if origins is None or not np.array_equal(origins.starts, bounds[:-1]):
            raise ValueError("this format needs the origin of each document that it is given")
        # With no name and no time in the header, every build gives the same bytes.
        with gzip.GzipFile("", "wb", 1, files[1], mtime=0) as packed:
            packed.writelines(_rows(bounds, origins))

    def open(self, path: Path, vocab_size: int | None = None) -> Shard:
        path, table = self._files_beside(path)
        size = path.stat().st_size
        width = id_dtype(vocab_size).itemsize if vocab_size else size // max(_bounds(table)[-1], 1)
        if width not in (2, 4) or size % width:
            raise _disagreement(path, table)
        return Shard(self, path, np.dtype(f"<u{width}"), size // int(width))

    def bounds(self, shard: Shard) -> Bounds:
        path, table = self._files_beside(shard.path)
        if (bounds := _bounds(table))[-1] != shard.tokens:
            raise _disagreement(path, table)
        return bounds


def _rows(bounds: Bounds, origins: Origins) -> Iterator[bytes]:
    """Yield rows of start, end, id, path and line. The id is `source/file:line`."""
    ids = [_text(f"{source}/{file}") for source, file in origins.names]
    paths = [_text(file) for _, file in origins.names]
    columns = bounds[:-1], bounds[1:], origins.files, origins.lines
    for at in range(0, len(origins.lines), _BLOCK_ROWS):
        block = zip(*(column[at : at + _BLOCK_ROWS].tolist() for column in columns), strict=True)
        yield "".join(
            f'{start},{end},"{ids[file]}:{line}","{paths[file]}",{line}\n'
            for start, end, file, line in block
        ).encode(errors="backslashreplace")


def _text(name: str) -> str:
    """Escape a name for CSV so it stays on one line, for OLMo-core, and is never a formula.

    Spreadsheets would evaluate a name that starts with one of `=+-@`.
    """
    name = re.sub(r"[\x00-\x1f]", lambda found: f"\\x{ord(found[0]):02x}", name).replace('"', '""')
    return f"./{name}" if name.startswith(tuple("=+-@")) else name


def _bounds(table: Path) -> Bounds:
    damaged = InputError(f"{table}: not OLMo's list of documents, or a damaged one.\n{REBUILD}")
    try:
        with gzip.open(table, "rt", encoding="latin-1") as file, warnings.catch_warnings():
            warnings.simplefilter("error")  # NumPy only warns of an empty file.
            starts, ends = np.loadtxt(file, np.int64, None, ",", usecols=(0, 1), ndmin=2).T
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError, UserWarning) as error:
        raise damaged from error
    bounds = np.append(0, ends)
    if (starts != bounds[:-1]).any() or (ends < starts).any():
        raise damaged
    return bounds


def _disagreement(path: Path, table: Path) -> InputError:
    size = path.stat().st_size
    return InputError(f"{path}: its {size:,} bytes are not what {table.name} lists.\n{REBUILD}")
