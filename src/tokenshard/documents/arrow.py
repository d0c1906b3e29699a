"""Arrow files, as saved by `datasets` or as Feather. Each row is a document.

A position is the index of a record batch in Arrow's file format, and the byte offset of one in its
stream format.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from tokenshard.documents import columns
from tokenshard.documents.base import BLOCK_BYTES, Block, Format, Reading
from tokenshard.errors import InputError

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    pa = columns.arrow()
    with columns.explained(path, "Arrow"), pa.OSFile(os.fsencode(path)) as file:
        options = pa.ipc.IpcReadOptions(use_threads=False)
        if file.read_at(6, 0) == b"ARROW1":
            yield file, pa.ipc.open_file(file, options=options)
            return
        if file.read_at(4, 0) == b"FEA1":
            raise InputError(
                f"{path}: the file is Feather of version 1, which is not read.\n"
                "Save it again, as version 2 or as Parquet."
            )
        # pyarrow does not notice that a stream was truncated between two batches.
        if file.read_at(8, max(file.size() - 8, 0)) != _END_OF_STREAM:
            raise pa.ArrowInvalid("its end is missing")
        file.seek(0)
        yield file, pa.ipc.open_stream(file, options=options)


def _batches(
    file: Any, reader: Any, start: int, stop: int | None
) -> Iterator[tuple[Any, int | None, int]]:
    """Yield each record batch, the position after it, and its share of the file's size."""
    if hasattr(reader, "num_record_batches"):
        for index in range(reader.num_record_batches)[start:stop]:
            yield reader.get_batch(index), index + 1, file.size() // reader.num_record_batches
        return
    # A batch cannot be read without the dictionaries that came before it.
    may_seek = "dictionary<" not in str(columns.arrow().struct(reader.schema))
    position = file.seek(start) if start else 0
    for batch in reader:
        yield batch, file.tell() if may_seek else None, file.tell() - position
        position = file.tell()
        if stop is not None and position >= stop:
            return
    if file.tell() != file.size():
        raise columns.arrow().ArrowInvalid("more follows the end of its stream")


def _validate(batch: Any) -> None:
    """Check the offsets, which no checksum covers. Invalid UTF-8 is reported later, by row."""
    for column in batch.columns:
        try:
            column.validate(full=True)
        except columns.arrow().ArrowInvalid as error:
            if "UTF8" not in str(error):
                raise


class Arrow(Format):
    def blocks(
        self, path: Path, reading: Reading, start: int, stop: int | None, block_bytes: int
    ) -> Iterator[Block]:
        with _opened(path) as (file, reader):
            paths = columns.text_paths(path, reader.schema, reading)
            used = {*(names[0] for names in paths), *reading.fields}
            wanted = [at for at, name in enumerate(reader.schema.names) if name in used]
            for batch, end, file_bytes in _batches(file, reader, start, stop):
                batch = batch.select(wanted)
                _validate(batch)
                pieces = min(batch.nbytes // BLOCK_BYTES + 1, len(batch))
                for low, high in pairwise(np.linspace(0, len(batch), pieces + 1, dtype=int)):
                    position = end if high == len(batch) else None
                    parse = partial(columns.parse, path, batch[low:high], reading, position)
                    yield Block(parse, file_bytes // pieces)

    def decoder_bytes(self, path: Path, reading: Reading) -> int:
        """Return the memory for pyarrow's code and two record batches.

        Each batch is held whole, along with the previous one. The first batch's size is used as the
        estimate for all of them.
        """
        with _opened(path) as (file, reader):
            sizes = (batch.nbytes for batch, _, _ in _batches(file, reader, 0, None))
            return columns.CODE_BYTES + 2 * int(next(sizes, 0))

    def field_names(self, path: Path, reading: Reading) -> list[str]:
        with _opened(path) as (_, reader):
            return list(reader.schema.names)
