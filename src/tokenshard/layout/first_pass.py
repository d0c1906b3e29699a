"""Encoding files while they are scanned, so that their text is read only once.

It is not yet known which documents will be held out, so each span is encoded whole. The spool then
finds a chunk's documents in its span.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tokenshard import console
from tokenshard.documents import Batch
from tokenshard.engine.ledger import Ledger
from tokenshard.engine.tasks import Plan, Reservation
from tokenshard.files import partial_folder
from tokenshard.layout.spool import MOST_THREADS, Spool
from tokenshard.layout.token_files import Writer
from tokenshard.shards.encoding import encode_framed
from tokenshard.sources.cache import SourceCache, in_waves
from tokenshard.sources.files import (
    SLOW_SCAN,
    FetchFiles,
    ScannedFile,
    SourceFile,
    stored_bytes,
    usual_text_bytes,
)
from tokenshard.tokenizers import Encoded


def fit_in_jobs(cache: SourceCache, files: Sequence[SourceFile], range_size: int | None) -> bool:
    """Say whether no file is too large for one job. Only a scan can cut a file into ranges."""
    sizes = [_text_bytes(file) for file in files]
    return max(sizes) <= (range_size or MOST_THREADS * cache.range_bytes(sum(sizes)))


def first_pass(
    cache: SourceCache, spool: Spool, files: Sequence[SourceFile], threads: int | None
) -> list[Plan]:
    """Return the tasks that fetch, scan and encode these files. `threads` overrides each job's."""

    def plans(wave: Sequence[SourceFile], stage: int) -> Iterator[Plan]:
        ranges, worth = cache.whole_files(wave, files, _text_bytes, MOST_THREADS)
        for own in ranges:
            yield ScanAndEncode(spool, own, cache.span_bytes, threads or worth, stage)

    return in_waves(files, files, plans)


def _text_bytes(file: SourceFile) -> int:
    return int(usual_text_bytes([file]))


@dataclass(frozen=True)
class ScanAndEncode(Plan):
    rule, only_after = "encode", FetchFiles.rule

    spool: Spool
    files: list[SourceFile]
    span_bytes: int
    threads: int
    stage: int = 1

    def resources(self) -> Reservation:
        seconds = usual_text_bytes(self.files) * (1 / self.spool.bytes_per_second + 1 / SLOW_SCAN)
        return Reservation(seconds, threads=self.threads)

    def run(self, ledger: Ledger, threads: int) -> None:
        progress = console.Progress(f"Encoding {self.files[0].path.name}", stored_bytes(self.files))
        for file in self.files:
            if not file.scanned():
                with partial_folder(self.spool.folder) as folder, ExitStack() as opened:
                    file.scan(
                        self.span_bytes, threads, progress, _Spans(self.spool, folder, opened)
                    )


class _Spans:
    """Encodes a file's spans into a temporary folder, since its hash will give them their names."""

    def __init__(self, spool: Spool, folder: Path, opened: ExitStack) -> None:
        self._spool, self._folder, self._opened = spool, folder, opened
        self.work = partial(encode_framed, spool.tokenizer.loaded, spool.delimiters)
        self._writer: Writer | None = None
        self._spans = self._docs = self._dropped_bytes = 0

    def take(self, span: int, batch: Batch, encoded: Encoded) -> None:
        if not self._writer or span == self._spans:
            self._end_span()
            file = self._opened.enter_context((self._folder / f"{span}.tokens").open("wb"))
            self._writer = Writer(file, self._spool.vocab_size)
            self._spans, self._dropped_bytes = span + 1, 0
        self._writer.add_lengths(encoded.offsets[1:] - encoded.offsets[:-1])
        self._writer.add_tokens(encoded.ids)
        self._docs += len(batch)
        self._dropped_bytes += encoded.dropped_bytes

    def _end_span(self) -> None:
        if self._writer:
            self._writer.finish(self._dropped_bytes).save(self._folder / f"{self._spans - 1}.index")
        self._opened.close()

    def end(self, scanned: ScannedFile) -> None:
        """Keep the tokens, unless a document was too large to hold, or chats must be rendered."""
        self._end_span()
        if self._docs == scanned.scan.docs and not scanned.scan.has_chats:
            for span, chunk in enumerate(scanned.chunks):
                (self._folder / f"{span}.tokens").replace(self._spool.tokens_path(chunk))
                (self._folder / f"{span}.index").replace(self._spool.index_path(chunk))
