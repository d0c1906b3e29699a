"""The files of all sources: listed, fetched and scanned once each, and only when first needed."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from posixpath import dirname
from typing import TypeVar

from tokenshard import console, hub
from tokenshard.documents import is_recognised
from tokenshard.documents.locations import DocumentFile, is_remote, list_splits
from tokenshard.documents.locations.choice import Choice
from tokenshard.engine import receipts, storage
from tokenshard.engine.steps import Build
from tokenshard.engine.tasks import Plan, Request
from tokenshard.errors import InputError, naming
from tokenshard.files import fingerprint, locked, sha256_file
from tokenshard.parallel import LOCAL_CORES
from tokenshard.recipes.source import Entry, Location, Source
from tokenshard.shards import source as token_shards
from tokenshard.sources.chunks import Chunk, Reader, by_span
from tokenshard.sources.files import (
    DOWNLOADS_AT_ONCE,
    SLOW_SCAN,
    FetchFiles,
    ScanFiles,
    ScannedFile,
    SourceFile,
    stored_bytes,
)
from tokenshard.sources.pins import carried_commit, pin_path

T = TypeVar("T")
RANGE_BYTES = 512 * 2**20
"""The amount of text that justifies one thread of a job."""
INLINE_BYTES = 2**30
"""A step scans up to this many bytes itself, instead of requesting a job to do it."""
_MOST_SCAN_THREADS = 4
_UNEVEN = 1.2
"""How much larger than its share a range may be."""
_MOST_WAVES, _LEAST_WAVE_BYTES = 8, 2**30
_SPAN_BYTES = 16 * 2**20
_SMALL_RANGE_BYTES = 128 * 2**20
_MOST_SMALL_RANGES, _MOST_RANGES, _SMALL_IN_LARGE = 16, 1024, 16


def _range_count(total: int) -> int:
    """Return how many equal ranges `total` bytes are cut into.

    Each job takes a second to start. So on one machine, each core gets the same few ranges. On a
    cluster, a few ranges come in a power of two, so that no core is left to run the last one alone.
    """
    small = max(math.ceil(total / _SMALL_RANGE_BYTES), 1)
    if cores := int(os.environ.get(LOCAL_CORES) or 0):
        return min(small, cores * math.ceil(small / cores / _SMALL_IN_LARGE), _MOST_RANGES)
    count = min(1 << (small - 1).bit_length(), _MOST_SMALL_RANGES)
    return min(max(count, math.ceil(total / RANGE_BYTES)), _MOST_RANGES)


class SourceCache:
    """The sources' files. A data folder's corpus, blends and tokenizer samples share one cache."""

    def __init__(self, build: Build) -> None:
        self.folder, self._build = build.private / "sources", build
        self.curation, self.in_job = self.folder / "curation", build.in_job
        self.scratch = build.settings.scratch_dir or build.private / "scratch"
        self.span_bytes = min(_SPAN_BYTES, build.settings.range_size or _SPAN_BYTES)
        self._listings: dict[Path, list[DocumentFile]] = {}
        self._files: dict[Source, list[SourceFile]] = {}
        self._scanned: dict[str, ScannedFile] = {}

    def listed(self, entry: Entry, pin: bool = True) -> list[DocumentFile]:
        """List a source's location, with all its splits. A remote listing is saved, if `pin`."""
        source = entry.source
        if (path := pin_path(self._build.private, source)) not in self._listings:
            with naming(entry.place):
                remote = is_remote(source.location.path)
                self._listings[path] = self._remote(source, pin) if remote else self._local(source)
        return self._listings[path]

    def has_split(self, entry: Entry, split: str) -> bool:
        return any(file.split == split for file in self.listed(entry))

    def files(self, entry: Entry, pin: bool = True) -> list[SourceFile]:
        """Return the files that a source reads."""
        if (source := entry.source) not in self._files:
            listed = self.listed(entry, pin)
            own = [file for file in listed if file.split in source.splits]
            reader = cache(partial(Reader, decoding=source.decoding))  # Its keys are made once.
            self._files[source] = [
                SourceFile(
                    file,
                    reader(source.reading.of_file(file.name)),
                    self.folder,
                    entry.place,
                )
                for file in own or (file for file in listed if file.split == "train")
            ]
        return self._files[source]

    def _list(self, source: Source, commit: str | None = None) -> list[DocumentFile]:
        where, reading = source.location, source.reading
        if commit and hub.is_hub_path(where.path):
            old = hub.parse(where.path)
            where = replace(where, path=f"hf://{old.repo_type}s/{old.repo_id}@{commit}/{old.path}")
        recognise = token_shards.is_shard if where.token_shards else is_recognised
        choice = Choice(
            where.path, where.subset, where.split, reading.include, reading.read_as, recognise
        )
        choice = replace(choice, is_held_out="train" not in source.splits)
        files = list_splits(choice, where.revision)
        return _validation_first(files) if where.token_shards else files

    def _local(self, source: Source) -> list[DocumentFile]:
        with console.muted(self.in_job):  # The main process has said what is left out.
            files = self._list(source)
        _refuse_own_output(self._build.root, source.location, files)
        return files

    def _remote(self, source: Source, pin: bool) -> list[DocumentFile]:
        path = pin_path(self._build.private, source)
        if pinned := storage.load(path, list[DocumentFile]):
            return pinned
        files = self._list(source, carried_commit(self._build.private, source))
        if not pin:
            return files
        with locked(path.with_suffix(".lock")):  # All jobs use the first listing saved.
            if not (pinned := storage.load(path, list[DocumentFile])):
                storage.save(path, files, durable=True)
        return pinned or files

    def is_listed(self, entry: Entry) -> bool:
        """Say whether `files` needs no network."""
        path = pin_path(self._build.private, entry.source)
        return not is_remote(entry.source.location.path) or bool(storage.load(path, list))

    def state(self, entry: Entry) -> str | None:
        """Return a hash that changes with a local source's files, or with a remote one's pin."""
        if is_remote(entry.source.location.path):
            path = pin_path(self._build.private, entry.source)
            return sha256_file(path) if path.exists() else None
        return fingerprint([(f.name, f.size, f.version, f.split) for f in self.listed(entry)])

    def places(self, entries: Iterable[Entry]) -> list[str]:
        """Return where the local sources are, which plans hold and keys otherwise leave out."""
        paths = (entry.source.location.path for entry in entries)
        return [str(Path(path).expanduser().absolute()) for path in paths if not is_remote(path)]

    def range_bytes(self, total: int, smallest: int = 0) -> int:
        """Return the size of each range, when `total` bytes are shared out."""
        usual = max(math.ceil(total / _range_count(total)), smallest, 1)
        return self._build.settings.range_size or usual

    def in_ranges(
        self,
        items: Sequence[T],
        size: Callable[[T], int],
        follows: Callable[[T], bool] | None = None,
        smallest: int = 0,
    ) -> list[list[T]]:
        """Group consecutive items into ranges that are each large enough for a job.

        An item for which `follows` is true stays in the same range as the item before it.
        """
        limit = filled = self.range_bytes(sum(map(size, items)), smallest)
        ranges: list[list[T]] = []
        for item in items:
            if not ranges or (
                filled + size(item) // 2 >= limit and not (follows and follows(item))
            ):
                ranges.append([])
                filled = min(filled - limit, 0)  # It makes up for what the last range lacked.
            ranges[-1].append(item)
            filled += size(item)
        return ranges

    def whole_files(
        self,
        wave: Sequence[SourceFile],
        files: Sequence[SourceFile],
        size: Callable[[SourceFile], int],
        most_threads: int,
    ) -> tuple[list[list[SourceFile]], int]:
        """Group one wave of `files` into ranges, and return those with the threads for each.

        Files that do not divide evenly go into fewer ranges, which are given more threads.
        """
        smallest = sum(map(size, files)) // _MOST_RANGES
        usual, threads = self.range_bytes(sum(map(size, wave)), smallest), 1
        while True:
            ranges = self.in_ranges(wave, size, smallest=usual * threads)
            is_even = all(sum(map(size, own)) <= _UNEVEN * usual * threads for own in ranges)
            if is_even or threads >= most_threads or self._build.settings.range_size:
                return ranges, threads
            threads *= 2

    def chunk_ranges(self, chunks: Iterable[Chunk], smallest: int = 0) -> list[list[Chunk]]:
        """Group chunks into ranges. A span stays whole, as does a file that is not seekable."""
        spans = by_span(chunks)
        follows = {
            span[0].name
            for before, span in pairwise(spans)
            if not span[0].file.seekable and span[0].file.content == before[0].file.content
        }
        ranges = self.in_ranges(
            spans,
            size=lambda span: max(sum(c.text_bytes for c in span), span[0].span.text_bytes // 8),
            follows=lambda span: span[0].name in follows,
            smallest=smallest,
        )
        return [[chunk for span in each for chunk in span] for each in ranges]

    def is_ready(self, file: SourceFile) -> bool:
        """Say whether the file is on this machine, and scanned."""
        if file.key not in self._scanned and file.at_hand and (scanned := file.scanned()):
            self._scanned[file.key] = scanned
            if self.in_job and not (file.listed.local or receipts.read(file.path)):
                receipts.write(file.path, scanned.scan.sha256)
        return file.key in self._scanned

    def require(self, files: Iterable[SourceFile]) -> None:
        """Make these files ready, or raise `Request` for the tasks that will."""
        missing = [file for file in {f.key: f for f in files}.values() if not self.is_ready(file)]
        unscanned = [file for file in missing if file.at_hand or not file.scanned()]
        ranges = self.in_ranges(unscanned, lambda file: file.listed.size)
        is_inline = self.in_job and len(ranges) <= 1 and stored_bytes(unscanned) <= INLINE_BYTES
        scanning = partial(self._scans, unscanned)
        if plans := in_waves(missing, [] if is_inline else unscanned, scanning):
            raise Request(plans)
        if missing:
            ScanFiles(unscanned, self.span_bytes).run(self._build.ledger, self._build.threads)
            self.require(missing)

    def _scans(
        self, files: Sequence[SourceFile], wave: Sequence[SourceFile], stage: int
    ) -> Iterator[Plan]:
        ranges, threads = self.whole_files(wave, files, lambda f: f.listed.size, _MOST_SCAN_THREADS)
        return (ScanFiles(own, self.span_bytes, threads, stage) for own in ranges)

    def fetch(self, files: Iterable[SourceFile]) -> None:
        """Raise `Request` unless these files are on this machine."""
        if plans := in_waves(list(files), [], lambda *_: ()):
            raise Request(plans)

    def perform(self, plans: Sequence[Plan]) -> None:
        """Run these plans in this job if they are quick, and else raise `Request` for them."""
        seconds = sum(plan.resources().seconds for plan in plans)
        limit = 2 * min(self._build.settings.range_size or INLINE_BYTES, INLINE_BYTES) / SLOW_SCAN
        if plans and not (self._build.in_job and seconds <= limit):
            raise Request(plans)
        for plan in plans:
            plan.run(self._build.ledger, self._build.threads)

    def get(self, file: SourceFile) -> ScannedFile:
        if not self.is_ready(file):
            self.require([file])
        return self._scanned[file.key]


def in_waves(
    files: Sequence[SourceFile],
    unread: Sequence[SourceFile],
    reading: Callable[[Sequence[SourceFile], int], Iterable[Plan]],
) -> list[Plan]:
    """Return the tasks that fetch `files`, and those that `reading` gives for the `unread` ones.

    A large download comes in a few waves, and each wave is read while the next one is fetched.
    `reading` is given a wave's files, and the stage of their tasks. The last stage is 1.
    """
    absent = [file for file in files if not file.at_hand]
    most = min(len(absent) // DOWNLOADS_AT_ONCE, stored_bytes(absent) // _LEAST_WAVE_BYTES)
    count, to_read, plans = min(max(most, 1), _MOST_WAVES), set(unread), list[Plan]()
    for number in range(count):
        wave = absent[len(absent) * number // count : len(absent) * (number + 1) // count]
        stage, rest = number + 1 - count, absent[len(absent) * number // count :]
        plans += [FetchFiles(wave, stored_bytes(rest), stage)] if wave else []
        wave = [*([] if number else (file for file in files if file.at_hand)), *wave]
        if own := [file for file in wave if file in to_read]:
            plans += reading(own, stage + 1)
    return plans


def covering(batches: Iterable[list[SourceFile]], size: float) -> list[SourceFile]:
    """Return the files of the fewest leading batches that add up to `size`: at least one batch."""
    files = []
    for batch in batches:
        files += batch
        if (size := size - stored_bytes(batch)) <= 0:
            break
    return files


def _validation_first(shards: list[DocumentFile]) -> list[DocumentFile]:
    """Put token shards in the order of their stream, and tell validation from training."""
    train = [file for file in shards if token_shards.stream_order(Path(file.name))]
    val = [file for file in shards if not token_shards.stream_order(Path(file.name))]
    return [*(replace(file, split="validation" if train else "train") for file in val), *train]


def _refuse_own_output(data_dir: Path, source: Location, files: Iterable[DocumentFile]) -> None:
    root, whole = data_dir.resolve(), not (source.subset or source.split)
    around = whole and root.is_relative_to(Path(source.path).expanduser().resolve())
    folders = map(Path, {dirname(file.location) for file in files})
    if around or any(path.resolve().is_relative_to(root / "tokenizers") for path in folders):
        raise InputError(
            f"{source.path}: these documents include what is built in {data_dir}.\n"
            "Name them more narrowly, as in 'FOLDER/*.jsonl', or set another data_dir."
        )
