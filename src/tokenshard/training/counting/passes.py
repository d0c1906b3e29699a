"""A pass over the documents that keeps within a share of the budget, whatever they hold."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path

import numpy as np

from tokenshard import console
from tokenshard.documents import Batch, Documents, TooLargeError
from tokenshard.documents.base import BLOCK_BYTES, MAX_DOCUMENT_BYTES
from tokenshard.documents.formats import detect
from tokenshard.errors import InputError
from tokenshard.parallel import ordered_map
from tokenshard.training.base import CrowdedError, Job
from tokenshard.training.budget import LEAST_WORKSPACE, MIB, Budget
from tokenshard.training.counting import streaming
from tokenshard.training.counting.counters import THREAD_COUNTS, THREAD_TABLE, counting_words
from tokenshard.training.counting.cutting import Cutter
from tokenshard.units import format_size

_PIECE, _LARGEST_PIECE = 2**17, 2**20
"""Batches are worked on in pieces of about this much text: the more, the less time in Python."""
_BYTES_A_BYTE = 32
"""The most that the work holds for a byte of text: each may be a pretoken of its own."""
_ENOUGH_WORDS = 256 * MIB
"""Beyond this, or an eighth of the text, a word table costs more time than listing words twice."""
THREAD_BYTES = 8 * MIB + 2 * _PIECE * _BYTES_A_BYTE
"""The reader's buffers, and the work on the smallest piece."""


def read(
    job: Job,
    label: str,
    work: Callable[[Batch], None],
    cutter: Cutter,
    budget: Budget,
    own: int,
    kept: int = 0,
) -> None:
    """Do `work` on all the text, as `cutter` prepares it, in no set order.

    The work holds `own` bytes on each thread, and `kept` in all. What remains of the budget is
    for long stretches that cannot be cut, which are taken one at a time. If any is too long for
    it, the rest of the text is only measured, so that the refusal is for the longest of all.
    """
    each, kept = THREAD_BYTES + own, kept + job.documents.decoder_bytes()
    room = budget.require(each + kept, "to read the documents") - kept
    threads = max(min(job.threads, room // (2 * each)), 1)
    spare = room // 16 if threads > 1 else 0  # One thread is the last resort for a long stretch.
    size = min(max(spare // (threads * _BYTES_A_BYTE), _PIECE), _LARGEST_PIECE)
    each += 2 * (size - _PIECE) * _BYTES_A_BYTE
    longest = max((room - threads * each) // (2 * threads + _BYTES_A_BYTE), 2 * size)
    documents = job.documents.refusing(longest)
    one_at_a_time, refused = threading.Lock(), []

    def too_long(stretch: int) -> None:
        if threads > 1:
            raise CrowdedError(threads)
        refused.append(stretch)

    def work_in_pieces(batch: Batch) -> int:
        for piece in _pieces(_divided(batch, cutter, size), size):
            if piece.text_bytes > longest:
                too_long(piece.text_bytes)
            elif not refused:
                with one_at_a_time if piece.text_bytes > 2 * size else nullcontext():
                    work(cutter.prepare(piece))
        return batch.text_bytes

    progress, where = console.Progress(label, documents.size), ""
    try:
        if any(map(streaming.is_streamed, documents.parts)):
            batches = streaming.batches(documents, cutter, longest, too_long)
            for done in ordered_map(work_in_pieces, batches, threads):
                progress.advance(done)
        else:
            for _ in documents.map(work_in_pieces, threads, progress.advance):
                pass
    except TooLargeError as error:
        if longest >= MAX_DOCUMENT_BYTES or error.size > MAX_DOCUMENT_BYTES:
            raise
        too_long(error.size)
        where = str(error).splitlines(keepends=True)[0]
        refused += _long_documents(documents)
    if refused:
        purpose = f"for {format_size(max(refused))} of text that must be held at once"
        advice = ", or break it up with line ends, or into documents with `text_separator`"
        raise InputError(f"{where}{budget.stretch_refusal(max(refused), purpose, advice)}")


def count_words(
    job: Job,
    path: Path,
    split: Callable[[Batch], Batch],
    cutter: Cutter,
    budget: Budget,
    most_room: int = sys.maxsize,
) -> None:
    """Write to `path` the counts of the words into which `split` cuts all the text."""
    decoder = job.documents.decoder_bytes()
    free = budget.require(decoder + LEAST_WORKSPACE, "to read the documents")
    room = min((free - decoder) // 3, most_room, max(job.documents.size // 8, _ENOUGH_WORDS))
    kept = room + THREAD_TABLE  # Writing the table out takes as much as one more thread.
    with counting_words(path, room) as count:
        read(job, "Counting words", lambda b: count(split(b)), cutter, budget, THREAD_COUNTS, kept)


def _long_documents(documents: Documents) -> Iterator[int]:
    """Yield the size of every document that is too long to read; a pass stops at the first."""
    for path, span, reading, _ in (p for p in documents.parts if not streaming.is_streamed(p)):
        start, stop = (span.start, span.stop) if span else (0, None)
        for block in detect(path, reading).blocks(path, reading, start, stop, BLOCK_BYTES):
            errors = (fault.error("") for fault in block.parse().faults)
            yield from (error.size for error in errors if isinstance(error, TooLargeError))


def _divided(batch: Batch, cutter: Cutter, size: int) -> Batch:
    """Return the batch with each long document cut into several, where that is safe."""
    offsets = batch.offsets
    cuts = [
        cut
        for number in np.flatnonzero(np.diff(offsets) > 2 * size).tolist()
        for cut in cutter.divide(batch.text, int(offsets[number]), int(offsets[number + 1]), size)
    ]
    return Batch(batch.text, np.sort(np.append(offsets, cuts))) if cuts else batch


def _pieces(batch: Batch, size: int) -> Iterator[Batch]:
    """Split a batch into runs of documents of at most twice `size` bytes.

    A document longer than `size` is a run of its own, however long it is.
    """
    offsets = batch.offsets
    marks = np.searchsorted(offsets, np.arange(offsets[0], offsets[-1], size))
    long = np.flatnonzero(np.diff(offsets) > size)
    cuts = sorted({*marks.tolist(), *long.tolist(), *(long + 1).tolist(), len(batch)})
    return (batch.slice(start, stop) for start, stop in pairwise(cuts))
