"""Streaming a text file of any size as many short documents that train the same as the whole."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from tokenshard.documents import Batch, Documents, Part, is_one_document
from tokenshard.documents.base import changed
from tokenshard.documents.batch import PADDING
from tokenshard.training.counting.cutting import REACH, Cutter, Text

_SMALL_FILE = 2**16


def is_streamed(part: Part) -> bool:
    path, reading = part.path, part.reading
    if part.span and not part.span.docs:
        return False
    return is_one_document(path, reading) and (reading.stream or path.stat().st_size > _SMALL_FILE)


def batches(
    documents: Documents, cutter: Cutter, longest: int, too_long: Callable[[int], None]
) -> Iterator[Batch]:
    """Yield all the text in order. A stretch over `longest` is skipped and passed to `too_long`.

    Where a part has a span and is marked to `stream`, only the lines within the span's bytes count.
    """
    left = documents.limit
    for part in documents.parts:
        if not left:
            return
        if is_streamed(part):
            left -= 1
            pieces = _pieces(documents, part)
            if part.span and part.reading.stream:
                pieces = _within(part.span.text_bytes, pieces)
            yield from _recut(pieces, cutter, longest, too_long)
        else:
            for batch in _alone(documents, part).head(left).batches():
                left -= len(batch)
                yield batch


def _alone(documents: Documents, part: Part) -> Documents:
    one = Documents([part])
    one.findings = documents.findings  # So that no warning is given twice.
    return one


def _pieces(documents: Documents, part: Part) -> Iterator[memoryview]:
    path, span, reading, _ = part
    streamed = Part(path, None, replace(reading, stream=True))
    size = 0
    for batch in _alone(documents, streamed).batches():
        size += batch.text_bytes
        yield batch.text[batch.offsets[0] : batch.offsets[-1]].data
    if span and not reading.stream and size != span.text_bytes:
        raise changed(path)


def _within(room: int, pieces: Iterable[memoryview]) -> Iterator[memoryview]:
    """Yield the text up to `room` bytes, ending at a line, or a character in a very long one."""
    for piece in pieces:
        if room < len(piece):
            if b"\n" in (last := bytes(piece)):
                yield piece[: last.rfind(b"\n", 0, room) + 1]
            else:
                yield piece[: len(last[:room].decode(errors="ignore").encode())]
            return
        room -= len(piece)
        yield piece


def _recut(
    pieces: Iterable[memoryview], cutter: Cutter, longest: int, too_long: Callable[[int], None]
) -> Iterator[Batch]:
    held, passed = np.empty(0, np.uint8), 0
    for piece in pieces:
        text = _padded(held, piece)
        if len(held := text[:-PADDING]) < 4 * REACH:
            continue
        cut = cutter.find(text, 0, len(held) - 2 * REACH, len(held))
        if cut and not passed:
            yield Batch(text, np.array([0, cut], np.int64))
            held = held[cut:]
        elif cut:
            too_long(passed + cut)
            held, passed = held[cut:], 0
        elif passed or len(held) > longest:
            held, passed = np.empty(0, np.uint8), passed + len(held)
    if passed:
        too_long(passed + len(held))
    elif len(held):
        yield Batch(_padded(held), np.array([0, len(held)], np.int64))


def _padded(*parts: Text | memoryview) -> Text:
    return np.concatenate([*parts, np.zeros(PADDING, np.uint8)])
