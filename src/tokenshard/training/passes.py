"""A pass over the documents that keeps within a share of the budget, whatever they hold."""

import threading
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import pairwise

import numpy as np

from tokenshard import console
from tokenshard.documents import Batch, TooLargeError
from tokenshard.documents.base import MAX_DOCUMENT_BYTES
from tokenshard.errors import InputError
from tokenshard.training.base import CrowdedError, Job
from tokenshard.training.budget import MIB, Budget
from tokenshard.units import format_size

_PIECE = 2**17
"""Batches are worked on in pieces of about this much text."""
_BYTES_A_BYTE = 32
"""The most that the work holds for a byte of text: each may be a pretoken of its own."""
THREAD_BYTES = 8 * MIB + 2 * _PIECE * _BYTES_A_BYTE
"""The reader's buffers, and the work on an ordinary piece."""


def read(
    job: Job, label: str, work: Callable[[Batch], None], budget: Budget, own: int, kept: int = 0
) -> None:
    """Do `work` on all the text, in no set order.

    The work holds `own` bytes on each thread, and `kept` in all. What remains of the budget is
    for long documents, which are taken one at a time; one that is too long for it is refused.
    """
    each, kept = THREAD_BYTES + own, kept + job.documents.decoder_bytes()
    room = budget.require(each + kept, "to read the documents") - kept
    threads = max(min(job.threads, room // (2 * each)), 1)
    cost = 2 * threads + _BYTES_A_BYTE
    longest = max((room - threads * each) // cost, 2 * _PIECE)
    one_at_a_time = threading.Lock()

    def too_long(size: int, where: str = "") -> Exception:
        if threads > 1:
            return CrowdedError(threads)
        purpose = f"for a document of {format_size(size)}, markup included"
        refusal = budget.refusal((size - longest) * cost, purpose, ", or split the document")
        return InputError(f"{where}{refusal} Allow about {2 * cost} bytes for each of its bytes.")

    def work_in_pieces(batch: Batch) -> None:
        for piece in _pieces(batch):
            if piece.text_bytes > longest:
                raise too_long(piece.text_bytes)
            with one_at_a_time if piece.text_bytes > 2 * _PIECE else nullcontext():
                work(piece)

    progress = console.Progress(label, job.documents.size)
    try:
        for _ in job.documents.refusing(longest).map(work_in_pieces, threads, progress.advance):
            pass
    except TooLargeError as error:
        if longest >= MAX_DOCUMENT_BYTES:
            raise
        raise too_long(error.size, str(error).splitlines(keepends=True)[0]) from error


def _pieces(batch: Batch) -> Iterator[Batch]:
    """Runs of documents of at most 2 * _PIECE bytes; a document over _PIECE stands alone."""
    offsets = batch.offsets
    marks = np.searchsorted(offsets, np.arange(offsets[0], offsets[-1], _PIECE))
    long = np.flatnonzero(np.diff(offsets) > _PIECE)
    cuts = sorted({*marks.tolist(), *long.tolist(), *(long + 1).tolist(), len(batch)})
    return (batch.slice(start, stop) for start, stop in pairwise(cuts))
