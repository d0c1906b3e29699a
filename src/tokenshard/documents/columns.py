"""Reading documents from Arrow tables, into which Parquet, Arrow and CSV files are all parsed."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenshard.documents import records
from tokenshard.documents.base import Fault, Parsed, Reading, too_large
from tokenshard.documents.batch import PADDING, Batch
from tokenshard.errors import InputError

CODE_BYTES = 24 * 2**20
"""The memory taken by pyarrow's code, which is paged in while it decodes."""
NAME_IT = "Name the column that holds the text with `text_field`."


def arrow() -> Any:
    """Import pyarrow."""
    # Arrow's own allocator keeps tens of MB for each thread, which a memory budget cannot reclaim.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    import pyarrow

    return pyarrow


@contextmanager
def explained(path: Path, format_name: str) -> Iterator[None]:
    """Turn pyarrow's errors about a malformed file into an `InputError`."""
    try:
        yield
    except (arrow().ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise InputError(
            f"{path}: not a whole {format_name} file ({str(error).strip()}).\n"
            "If it was cut short, fetch it again."
        ) from error


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:80]) for name in names[:40])


def require_one(
    where: object, text_field: str | int, found: int, names: Sequence[str], remedy: str = NAME_IT
) -> None:
    """Raise unless exactly one of `names` was found to be `text_field`, or to lead to it."""
    if found != 1:
        how_many = "more than one" if found else "no"
        raise InputError(
            f"{where}: {how_many} column {text_field!r} (it has {_listed(names)}).\n{remedy}"
        )


def text_paths(path: Path, schema: Any, reading: Reading) -> list[list[str]]:
    """Return the field names that lead to each part of a document."""
    paths = [_text_path(path, schema, name)[0] for name in reading.text_fields]
    has_tools = records.TOOLS in schema.names and holds_chats(path, schema, reading)
    return paths + [[records.TOOLS]] * has_tools


def holds_chats(path: Path, schema: Any, reading: Reading) -> bool:
    return any(_text_path(path, schema, name)[1] for name in reading.text_fields)


def _text_path(path: Path, schema: Any, text_field: str | int) -> tuple[list[str], bool]:
    """Return the field names that lead to the text, and whether it is a list of messages.

    `text_field` is taken as a column's name if there is such a column, and else as a dotted path.
    """
    pa, text_field = arrow(), str(text_field)
    names = [text_field] if text_field in schema.names else text_field.split(".")
    kind, reached = pa.struct(schema), ""
    for name in names:
        if not pa.types.is_struct(kind):
            break
        known = [reached + field.name for field in kind]
        require_one(path, text_field, known.count(reached + name), known)
        kind, reached = kind.field(name).type, f"{reached}{name}."
    values = kind.value_type if pa.types.is_dictionary(kind) else kind
    plain = str(values).removeprefix("large_").removesuffix("_view")
    if reached == f"{text_field}." and plain in ("string", "binary", "null"):
        return names, False
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    if reached == f"{text_field}." and is_list and pa.types.is_nested(kind.value_type):
        return names, True
    what, remedy = f"{kind}, not {'strings' if reached == f'{text_field}.' else 'fields'}", NAME_IT
    if pa.types.is_struct(kind):
        what = f"the fields {_listed([reached + field.name for field in kind])}"
    elif "list" in plain:
        what, remedy = f"lists, not strings ({str(kind)[:200]})", records.CHAT_FORM
    raise InputError(f"{path}: the column {reached[:-1]!r} holds {what}.\n{remedy}")


def text_column(path: Path, table: Any, text_field: str | int) -> Any:
    """Return the text of a table or record batch as one array of large binary values."""
    first, *inner = _text_path(path, table.schema, text_field)[0]
    column = table.column(first)
    for name in inner:
        column = column.flatten()[column.type.get_field_index(name)]
    column = column.cast(arrow().large_binary())
    if not hasattr(column, "chunks"):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _bad_utf8(column: Any, first: int = 0) -> list[int]:
    """Return the rows that are not valid UTF-8, found by bisection."""
    pa = arrow()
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


def select(table: Any, mask: NDArray[np.bool_]) -> Any:
    """Return the rows of a table or array for which `mask` is true."""
    pa = arrow()
    # `pa.array(mask)` would import pandas.
    bits = pa.py_buffer(np.packbits(mask, bitorder="little"))
    try:
        return table.filter(pa.Array.from_buffers(pa.bool_(), len(mask), [None, bits]))
    except pa.ArrowNotImplementedError:  # It cannot filter a view of strings, at any depth.
        edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()
        return pa.concat_tables([table[:0], *(table[start:stop] for start, stop in edges)])


def parse(path: Path, table: Any, reading: Reading, end: int | None) -> Parsed:
    """Take the documents, and the fields that are asked for, from a table or record batch."""
    pa = arrow()
    text_field, *others = reading.text_fields
    wanted = [at for at, name in enumerate(table.schema.names) if name in reading.fields]
    fields = pa.Table.from_batches([table]) if isinstance(table, pa.RecordBatch) else table
    fields, numbers = fields.select(wanted) if reading.fields else None, None
    if others or holds_chats(path, table.schema, reading):
        parsed = records.assemble(enumerate(_rows(path, table, reading)), reading)
        good = np.bincount(parsed.line_numbers(), minlength=len(table)) > 0
        fields = None if fields is None else select(fields, good)
        return replace(parsed, lines=len(table), end=end, fields=fields)
    column = text_column(path, table, text_field)
    remedy = records.MEND_ROW
    faults = [Fault(row, "invalid UTF-8", remedy) for row in _bad_utf8(column)]
    sizes = np.diff(_offsets(column))
    large = np.flatnonzero(sizes > reading.longest).tolist()
    faults += [too_large(row, int(sizes[row]), reading.longest) for row in large]
    if column.null_count:
        nulls = np.flatnonzero(column.is_null().to_numpy(zero_copy_only=False)).tolist()
        faults += [Fault(row, f"the column {text_field!r} is null", remedy) for row in nulls]
    if faults:
        faults = sorted({fault.line: fault for fault in faults}.values())
        good = np.ones(len(table), bool)
        good[[fault.line for fault in faults]] = False
        numbers, column = np.flatnonzero(good), select(column, good)
        fields = None if fields is None else select(fields, good)
    offsets = _offsets(column)
    size = int(offsets[-1] - offsets[0])
    text = np.empty(size + PADDING, np.uint8)
    if size:
        text[:size] = np.frombuffer(column.buffers()[2], np.uint8, size, int(offsets[0]))
    batch = Batch(text, offsets - offsets[0])
    return Parsed(batch, len(table), end, faults=faults, numbers=numbers, fields=fields)


def _rows(path: Path, table: Any, reading: Reading) -> list[Any]:
    """Return the rows as Python's values, with the columns that their documents are made from."""
    used = dict.fromkeys(names[0] for names in text_paths(path, table.schema, reading))
    try:
        return list(table.select([*used]).to_pylist(maps_as_pydicts="lossy"))
    except UnicodeDecodeError:
        if (half := len(table) // 2) == 0:
            return [records.BadRowError("invalid UTF-8", records.MEND_ROW)]
        return _rows(path, table[:half], reading) + _rows(path, table[half:], reading)


def strings(batch: Batch, present: NDArray[np.bool_] | None = None) -> Any:
    """Return a batch's documents as an Arrow array over its text, null where not `present`."""
    pa = arrow()
    valid = None if present is None else pa.py_buffer(np.packbits(present, bitorder="little"))
    buffers = [valid, pa.py_buffer(batch.offsets), pa.py_buffer(batch.text)]
    return pa.Array.from_buffers(pa.large_string(), len(batch), buffers)


def json_table(names: Sequence[str], buffer: memoryview, places: Any) -> Any:
    """Build a table whose cells are the JSON text of each named field.

    `places[row, column]` is the cell's start and stop in `buffer`. An empty range means null.
    """
    pa = arrow()
    arrays = [
        strings(Batch.from_ranges(buffer, starts, stops), present=stops > starts)
        for starts, stops in places.transpose(1, 2, 0)
    ]
    fields = [pa.field(name, pa.large_string(), metadata={"json": "1"}) for name in names]
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))
