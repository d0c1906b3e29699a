"""Parquet: a row is a document. Positions are indexes of row groups."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tokenshard.documents import base
from tokenshard.documents.base import Block, Fault, Format, Parsed, Reading
from tokenshard.documents.batch import PADDING, Batch
from tokenshard.errors import InputError

_WHOLE_GROUP_BYTES = 16 * 2**20
"""Row groups up to this size are decoded side by side; larger ones are streamed, for memory."""
_MOST_ROWS = 2**12
_PAGE_ROWS = 1024
"""Writers close a page at about 1 MiB, but pyarrow's looks only after so many rows."""
_CODE_BYTES = 24 * 2**20
"""Of the library, paged in as it decodes."""


@contextmanager
def _opened(path: Path, metadata: Any = None) -> Iterator[Any]:
    # Arrow's own allocator keeps tens of MB for each thread, which a memory budget cannot reclaim.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(
            pa.OSFile(bytes(path)),
            metadata=metadata,
            buffer_size=2**20,
            pre_buffer=False,
            page_checksum_verification=True,
        ) as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise InputError(
            f"{path}: not a whole Parquet file ({str(error).strip()}).\n"
            "If it was cut short, fetch it again."
        ) from error


def _column_index(path: Path, file: Any, text_field: str) -> int:
    """Where the text lies among the file's leaf columns."""
    from pyarrow import types

    schema = file.schema_arrow
    if schema.names.count(text_field) != 1:
        how_many = "more than one" if text_field in schema.names else "no"
        raise InputError(
            f"{path}: {how_many} column {text_field!r} "
            f"(it has {', '.join(map(repr, schema.names))}).\n"
            "Name the column that holds the text with `text_field`."
        )
    kind = schema.field(text_field).type
    values = kind.value_type if types.is_dictionary(kind) else kind
    if not (
        types.is_null(values)
        or str(values).removeprefix("large_").removesuffix("_view") in ("string", "binary")
    ):
        raise InputError(
            f"{path}: the column {text_field!r} holds {kind}, not strings.\n"
            "Name the column that holds the text with `text_field`."
        )
    leaves = map(file.schema.column, range(len(file.schema)))
    return next(i for i, leaf in enumerate(leaves) if leaf.name == leaf.path == text_field)


def _bad_utf8(column: Any, first: int = 0) -> list[int]:
    """The rows that are not UTF-8, found by halving."""
    import pyarrow as pa

    try:
        column.view(pa.large_string()).validate(full=True)
    except pa.ArrowInvalid:
        if len(column) == 1:
            return [first]
        half = len(column) // 2
        return _bad_utf8(column[:half], first) + _bad_utf8(column[half:], first + half)
    return []


def _offsets(column: Any) -> Any:
    return np.frombuffer(column.buffers()[1], np.int64, len(column) + 1, 8 * column.offset)


def _parse(column: Any, reading: Reading, end: int | None) -> Parsed:
    import pyarrow as pa

    rows = len(column)
    column = column.cast(pa.large_binary())
    remedy = "Correct or remove the row."
    faults = [Fault(row, "invalid UTF-8", remedy) for row in _bad_utf8(column)]
    sizes = np.diff(_offsets(column))
    large = np.flatnonzero(sizes > reading.longest).tolist()
    faults += [base.too_large(row, int(sizes[row]), reading.longest) for row in large]
    if column.null_count:
        nulls = np.flatnonzero(column.is_null().to_numpy(zero_copy_only=False)).tolist()
        faults += [
            Fault(row, f"the column {reading.text_field!r} is null", remedy) for row in nulls
        ]
    if faults:
        faults = sorted({fault.line: fault for fault in faults}.values())
        column = column.take(np.delete(np.arange(rows), [fault.line for fault in faults]))
    offsets = _offsets(column)
    size = int(offsets[-1] - offsets[0])
    text = np.empty(size + PADDING, np.uint8)
    if size:
        text[:size] = np.frombuffer(column.buffers()[2], np.uint8, size, int(offsets[0]))
    return Parsed(Batch(text, offsets - offsets[0]), rows, end, faults=faults)


def _parse_group(path: Path, metadata: Any, group: int, index: int, reading: Reading) -> Parsed:
    import pyarrow as pa

    with _opened(path, metadata) as file:
        table = file.reader.read_row_group(group, column_indices=[index], use_threads=False)
    column = table.column(0).cast(pa.large_binary())
    whole = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return _parse(whole, reading, group + 1)


def _streamed(file: Any, group: int, index: int) -> Iterator[Any]:
    """A column in pieces of about a block. Each piece shows how many rows to take next."""
    for table in file.reader.iter_batches(1, [group], [index], use_threads=False):
        column = table.column(0).cast("large_binary")
        fitting = len(column) * base.BLOCK_BYTES // max(column.nbytes, 1)
        file.reader.set_batch_size(max(min(fitting, 8 * len(column), _MOST_ROWS), 1))
        yield column


class Parquet(Format):
    def blocks(
        self, path: Path, reading: Reading, start: int, stop: int | None, block_bytes: int
    ) -> Iterator[Block]:
        with _opened(path) as file:
            index, metadata = _column_index(path, file, reading.text_field), file.metadata
            file_bytes_a_row = path.stat().st_size / max(metadata.num_rows, 1)
            frugal = reading.longest < base.MAX_DOCUMENT_BYTES
            for group in range(metadata.num_row_groups)[start:stop]:
                rows = metadata.row_group(group).num_rows
                size = metadata.row_group(group).column(index).total_uncompressed_size
                if not rows:
                    continue
                # Dictionary encoding hides how large the text is, so many rows count as large too.
                if size <= _WHOLE_GROUP_BYTES and rows <= 2**14 and not frugal:
                    parse = partial(_parse_group, path, metadata, group, index, reading)
                    yield Block(parse, int(rows * file_bytes_a_row))
                    continue
                for column in _streamed(file, group, index):
                    rows -= len(column)
                    parse = partial(_parse, column, reading, None if rows else group + 1)
                    yield Block(parse, int(len(column) * file_bytes_a_row))

    def decoder_bytes(self, path: Path, reading: Reading) -> int:
        """A page is held compressed and not, beside a dictionary that may be as large."""
        page = 0
        with _opened(path) as file:
            index = _column_index(path, file, reading.text_field)
            for group in map(file.metadata.row_group, range(file.num_row_groups)):
                size = group.column(index).total_uncompressed_size
                page = max(page, size * _PAGE_ROWS // max(group.num_rows, _PAGE_ROWS))
        return _CODE_BYTES + 4 * max(page, base.BLOCK_BYTES)
