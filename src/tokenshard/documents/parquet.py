"""Parquet: a row is a document. Positions are indexes of row groups."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from tokenshard.documents import base, columns
from tokenshard.documents.base import Block, Format, Parsed, Reading

_WHOLE_GROUP_BYTES = 16 * 2**20
"""Row groups up to this size are decoded in parallel. Larger ones are streamed to save memory."""
_MOST_ROWS = 2**12
_PAGE_ROWS = 1024
"""Writers close a page at about 1 MiB, but pyarrow checks the size only after this many rows."""


@contextmanager
def _opened(path: Path, metadata: Any = None) -> Iterator[Any]:
    pa = columns.arrow()
    import pyarrow.parquet as pq

    with (
        columns.explained(path, "Parquet"),
        pq.ParquetFile(
            pa.OSFile(bytes(path)),
            metadata=metadata,
            buffer_size=2**20,
            pre_buffer=False,
            page_checksum_verification=True,
        ) as file,
    ):
        yield file


def _leaf_count(kind: Any) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_leaf_count(kind.field(i).type) for i in range(kind.num_fields)) or 1


def _leaves(path: Path, file: Any, reading: Reading) -> list[int]:
    """Return the file's leaf columns that hold the text and the fields."""
    schema, text = file.schema_arrow, set[int]()
    for names in columns.text_paths(path, schema, reading):
        first, level = 0, list(schema)
        for name in names:
            at = [field.name for field in level].index(name)
            first += sum(_leaf_count(field.type) for field in level[:at])
            kind = level[at].type
            level = [kind.field(i) for i in range(kind.num_fields)]
        text.update(range(first, first + _leaf_count(kind)))
    owners = [field.name for field in schema for _ in range(_leaf_count(field.type))]
    return [leaf for leaf, name in enumerate(owners) if leaf in text or name in reading.fields]


def _parse_group(
    path: Path, metadata: Any, group: int, leaves: list[int], reading: Reading
) -> Parsed:
    with _opened(path, metadata) as file:
        table = file.reader.read_row_group(group, column_indices=leaves, use_threads=False)
    return columns.parse(path, table, reading, group + 1)


def _streamed(
    path: Path, file: Any, group: int, leaves: list[int], reading: Reading
) -> Iterator[Any]:
    """Yield a row group in pieces of about a block. Each piece's size sets the next one's rows."""
    has_chats = columns.holds_chats(path, file.schema_arrow, reading)
    for rows in file.reader.iter_batches(1, [group], leaves, use_threads=False):
        texts = (
            () if has_chats else (columns.text_column(path, rows, f) for f in reading.text_fields)
        )
        size = max(rows.nbytes, sum(text.nbytes for text in texts), 1)
        fitting = len(rows) * base.BLOCK_BYTES // size
        file.reader.set_batch_size(max(min(fitting, 8 * len(rows), _MOST_ROWS), 1))
        yield rows


def _group_bytes(group: Any, leaves: list[int]) -> int:
    return sum(group.column(leaf).total_uncompressed_size for leaf in leaves)


class Parquet(Format):
    def blocks(
        self, path: Path, reading: Reading, start: int, stop: int | None, block_bytes: int
    ) -> Iterator[Block]:
        with _opened(path) as file:
            leaves, metadata = _leaves(path, file, reading), file.metadata
            file_bytes_a_row = path.stat().st_size / max(metadata.num_rows, 1)
            frugal = reading.longest < base.MAX_DOCUMENT_BYTES
            for group in range(metadata.num_row_groups)[start:stop]:
                rows = metadata.row_group(group).num_rows
                size = _group_bytes(metadata.row_group(group), leaves)
                if not rows:
                    continue
                # Dictionary encoding hides the text's size, so the rows are limited too.
                if size <= _WHOLE_GROUP_BYTES and rows <= 2**14 and not frugal:
                    parse = partial(_parse_group, path, metadata, group, leaves, reading)
                    yield Block(parse, int(rows * file_bytes_a_row))
                    continue
                for piece in _streamed(path, file, group, leaves, reading):
                    rows -= len(piece)
                    end = None if rows else group + 1
                    parse = partial(columns.parse, path, piece, reading, end)
                    yield Block(parse, int(len(piece) * file_bytes_a_row))

    def decoder_bytes(self, path: Path, reading: Reading) -> int:
        """Return the memory for pyarrow's code and four times the largest estimated page.

        A page is held both compressed and decompressed, with a dictionary that may be as large.
        """
        page = 0
        with _opened(path) as file:
            leaves = _leaves(path, file, reading)
            for group in map(file.metadata.row_group, range(file.num_row_groups)):
                size = _group_bytes(group, leaves)
                page = max(page, size * _PAGE_ROWS // max(group.num_rows, _PAGE_ROWS))
        return columns.CODE_BYTES + 4 * max(page, base.BLOCK_BYTES)

    def field_names(self, path: Path, reading: Reading) -> list[str]:
        with _opened(path) as file:
            return list(file.schema_arrow.names)
