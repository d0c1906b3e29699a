"""Where each document of a shard came from, kept in one Parquet file for each shard."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.errors import InputError

FOLDER, SUFFIX = "origins", ".origins.parquet"
VERSION = 1
_COLUMNS = {"token": "int64", "source": "string", "file": "string", "line": "int64"}
_KEY = b"tokenshard"
"""The metadata key for the version, the token count, and each row group's first token and rows."""
_GROUP_ROWS = 2**16
"""The rows in a row group. Looking up a document reads only one group, however large the shard."""


class Origin(NamedTuple):
    """Where one document came from, and where its tokens are."""

    source: str
    file: str
    line: int
    """The document's line or row in the file, from 1."""
    start: int
    stop: int
    """The document is `tokens[start:stop]`, with its delimiters."""


@dataclass(frozen=True)
class Origins:
    """The origins of one shard's documents, in the shard's order."""

    starts: NDArray[np.int64]
    """Each document's first token. It is negative if the document began in an earlier shard."""
    names: Sequence[tuple[str, str]]
    """The source and the name of each file that occurs."""
    files: NDArray[np.int32]
    """For each document, a position in `names`."""
    lines: NDArray[np.int64]

    @classmethod
    def joined(cls, parts: Sequence["Origins"]) -> "Origins":
        """Join parts that have the same `names`."""
        columns = ((part.starts, part.files, part.lines) for part in parts)
        starts, files, lines = map(np.concatenate, zip(*columns, strict=True))
        return cls(starts, parts[0].names, files, lines)

    def rows(self, which: slice | NDArray[np.intp]) -> "Origins":
        return Origins(self.starts[which], self.names, self.files[which], self.lines[which])


def is_origins_file(path: PurePath) -> bool:
    return path.parent.name == FOLDER and path.name.endswith(SUFFIX)


def files_under(folder: Path) -> list[Path]:
    """Return the origins files of a dataset, or of a blend and its phases."""
    return sorted(path for at in ("", "*/") for path in folder.glob(f"{at}{FOLDER}/[!.]*{SUFFIX}"))


def is_ours(path: Path) -> bool:
    """Say whether the file's own metadata and columns show it to be an origins file we can read."""
    try:
        with _opened(path, None):
            return True
    except (InputError, OSError):
        return False


def write(path: Path, parts: Iterable[Origins], tokens: int) -> None:
    """Write the origins of a shard of `tokens` tokens, given in order, in parts of any size."""
    import pyarrow.parquet as pq

    groups, batches = [], map(_record_batch, _in_groups(parts))
    first = next(batches)
    with (
        path.open("wb") as file,
        pq.ParquetWriter(
            file,
            first.schema,
            compression="zstd",
            use_dictionary=["source", "file"],
            column_encoding=dict.fromkeys(["token", "line"], "DELTA_BINARY_PACKED"),
            write_statistics=["token"],
            write_page_checksum=True,
            store_schema=False,
        ) as writer,
    ):
        for rows in chain([first], batches):
            writer.write_batch(rows)
            groups.append((rows["token"][0].as_py(), len(rows)))
        stated = {"version": VERSION, "tokens": tokens, "groups": groups}
        writer.add_key_value_metadata({_KEY: json.dumps(stated)})


def _in_groups(parts: Iterable[Origins]) -> Iterator[Origins]:
    """Regroup the rows by `_GROUP_ROWS`, so that the file does not depend on the parts' sizes."""
    waiting, count = list[Origins](), 0
    for part in parts:
        while count + len(part.starts) >= _GROUP_ROWS:
            room = _GROUP_ROWS - count
            yield Origins.joined([*waiting, part.rows(slice(room))])
            waiting, count, part = [], 0, part.rows(slice(room, None))
        waiting.append(part)
        count += len(part.starts)
    if count:
        yield Origins.joined(waiting)


def _record_batch(origins: Origins) -> Any:
    import pyarrow as pa

    # pa.array() would import pandas, which takes longer than all the rest.
    def numbers(values: NDArray[Any], kind: str) -> Any:
        array = np.ascontiguousarray(values, kind)
        return pa.Array.from_buffers(
            pa.type_for_alias(kind), len(array), [None, pa.py_buffer(array)]
        )

    def names(texts: list[str]) -> Any:
        codes = {text: code for code, text in enumerate(dict.fromkeys(texts))}
        encoded = [text.encode(errors="backslashreplace") for text in codes]
        offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
        indices = numbers(np.array([codes[text] for text in texts])[origins.files], "int32")
        dictionary = pa.Array.from_buffers(pa.string(), len(codes), buffers)
        return pa.DictionaryArray.from_arrays(indices, dictionary)

    sources, files = (names([pair[side] for pair in origins.names]) for side in (0, 1))
    columns = [numbers(origins.starts, "int64"), sources, files, numbers(origins.lines, "int64")]
    return pa.RecordBatch.from_arrays(columns, list(_COLUMNS))


def find(path: Path, tokens: int, offset: int) -> Origin:
    """Return the origin of the token at `offset` in a shard of `tokens` tokens.

    Its `stop` is clipped to the end of the shard.
    """
    with _opened(path, tokens) as (file, groups):
        firsts = [first for first, _ in groups]
        number = int(np.searchsorted(firsts, offset, "right")) - 1
        rows = file.read_row_group(number, use_threads=False)
        starts = np.append(_numbers(rows["token"]), [*firsts, tokens][number + 1])
        if [starts[0], len(rows)] != groups[number]:
            raise ValueError("the rows are not those that the metadata lists")
        at = int(np.searchsorted(starts, offset, "right")) - 1
        row = rows.slice(at, 1).to_pylist()[0]
        return Origin(row["source"], row["file"], row["line"], row["token"], int(starts[at + 1]))


def read_starts(path: Path, tokens: int) -> NDArray[np.int64]:
    """Return the first token of every document in a shard of `tokens` tokens."""
    with _opened(path, tokens) as (file, _):
        return _numbers(file.read(["token"], use_threads=False)["token"])


def read_lines(path: Path, tokens: int) -> list[tuple[str, int]]:
    """Return the file and the line of every document in a shard of `tokens` tokens."""
    with _opened(path, tokens) as (file, _):
        rows = file.read(["file", "line"], use_threads=False)
        return list(zip(rows["file"].to_pylist(), rows["line"].to_pylist(), strict=True))


def tally(path: Path, tokens: int) -> dict[str, tuple[int, int]]:
    """Return for each source how many documents begin in the shard, and its tokens there."""
    with _opened(path, tokens) as (file, _):
        rows = file.read(["token", "source"], use_threads=False)
        starts, sources = _numbers(rows["token"]), rows["source"].combine_chunks()
        coded, lengths = sources.dictionary_encode(), np.diff(starts.clip(0), append=tokens)
        codes = np.from_dlpack(coded.indices)
        docs, sizes = np.bincount(codes, starts >= 0), np.bincount(codes, lengths)
        names = coded.dictionary.to_pylist()
        return {name: (int(docs[code]), int(sizes[code])) for code, name in enumerate(names)}


def count_beginning(path: Path) -> int:
    """Return how many documents begin in the shard, from the metadata alone."""
    with _opened(path, None) as (_, groups):
        return sum(rows - (first < 0) for first, rows in groups)


def _numbers(column: Any) -> NDArray[np.int64]:
    return np.asarray(np.from_dlpack(column.combine_chunks()), np.int64)


@contextmanager
def _opened(path: Path, tokens: int | None) -> Iterator[tuple[Any, list[list[int]]]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    remedy = "Delete it, and run the build again; the shards are not rewritten."
    with path.open("rb") as stream:
        try:
            file = pq.ParquetFile(stream, page_checksum_verification=True)
            stated = json.loads(file.metadata.metadata[_KEY])
            if stated["version"] > VERSION:
                raise InputError(f"{path}: a newer tokenshard wrote this.\nUpgrade tokenshard.")
            if tokens not in (None, stated["tokens"]):
                raise InputError(f"{path}: these are the origins of another shard.\n{remedy}")
            if [(each.name, str(each.type)) for each in file.schema_arrow] != [*_COLUMNS.items()]:
                raise ValueError("these are other columns")
            yield file, stated["groups"]
        except (pa.ArrowException, OSError, LookupError, ValueError, TypeError) as error:
            raise InputError(f"{path}: not an origins file, or a damaged one.\n{remedy}") from error
