"""The files of all sources: listed, fetched and scanned once each, and only when first needed."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from posixpath import dirname
from typing import TYPE_CHECKING, TypeVar

from tokenshard import console
from tokenshard.documents import DocumentFile, is_recognised, is_remote, list_files
from tokenshard.engine import receipts, storage
from tokenshard.engine.steps import Build
from tokenshard.engine.tasks import Plan, Request
from tokenshard.errors import InputError, changed_meanwhile, naming
from tokenshard.files import fingerprint, locked, sha256_file
from tokenshard.shards import source as token_shards
from tokenshard.sources.blend_file import Entry, Source
from tokenshard.sources.chunks import Chunk, Excerpt, ReadOptions, documents_of
from tokenshard.sources.files import SLOW_SCAN, FetchFiles, ScanFiles, ScannedFile, SourceFile

if TYPE_CHECKING:
    from tokenshard.sources.curator import Curator

T = TypeVar("T")
LISTING_VERSION = 1
RANGE_BYTES = 512 * 2**20
"""The amount of text that justifies one thread of a job."""
INLINE_BYTES = 2**30
"""A step scans up to this many bytes itself, instead of requesting a job to do it."""
MOST_GROWTH = 8
"""The share that curation keeps of some files is extrapolated to at most this many times more."""
_SPAN_BYTES = 16 * 2**20
_SMALL_RANGE_BYTES = 128 * 2**20
_MOST_SMALL_RANGES, _MOST_RANGES = 16, 1024


def _range_count(total: int) -> int:
    """Return how many equal ranges `total` bytes are cut into.

    A few ranges come in a power of two, so that no core is left to run the last one alone.
    """
    count = 1
    while count < _MOST_SMALL_RANGES and total > count * _SMALL_RANGE_BYTES:
        count *= 2
    return min(max(count, math.ceil(total / RANGE_BYTES)), _MOST_RANGES)


class SourceCache:
    """The sources' files. A data folder's corpus, blends and tokenizer samples share one cache."""

    def __init__(self, build: Build) -> None:
        self.folder, self._build = build.private / "sources", build
        self.skip_bad = build.settings.on_bad_doc == "skip"
        self._listings: dict[Entry, list[SourceFile]] = {}
        self.scanned: dict[str, ScannedFile] = {}
        """The files that `get` has returned, by key."""
        self.curators: dict[str, Curator] = {}
        self.scratch = build.settings.scratch_dir or build.private / "scratch"

    def files(self, entry: Entry, pin: bool = True) -> list[SourceFile]:
        """List a source's files. A remote listing is saved and reused, unless `pin` is false."""
        if entry not in self._listings:
            with naming(entry.where):
                remote = is_remote(entry.source.path)
                listed = self._remote(entry, pin) if remote else self._local(entry)
            self._listings[entry] = files = self.to_read(entry, listed)
            unused = not any(file.options.text_separator for file in files)
            if entry.source.text_separator and "text_separator" in entry.keys and unused:
                with console.muted(self._build.in_job):
                    console.warn(f"{entry.where}: `text_separator` parts nothing but plain text.")
        return self._listings[entry]

    def to_read(
        self, entry: Entry, listed: Iterable[DocumentFile], decoding: Path | None = None
    ) -> list[SourceFile]:
        source = entry.source
        options = ReadOptions(
            source.text_field, self.skip_bad, decoding, source.text_separator, bool(source.include)
        )
        return [SourceFile(f, options.of_file(f.name), self.folder, entry.where) for f in listed]

    def _list(self, entry: Entry) -> list[DocumentFile]:
        source, include = entry.source, entry.source.include or ()
        recognise = token_shards.is_shard if entry.token_shards else is_recognised
        return list_files(
            source.path, source.subset, source.split, entry.revision, recognise, include
        )

    def _local(self, entry: Entry) -> list[DocumentFile]:
        # The main process has already warned of unread files.
        with console.muted(self._build.in_job):
            files = self._list(entry)
        _refuse_own_output(self._build.root, entry.source, files)
        return files

    def _remote(self, entry: Entry, pin: bool) -> list[DocumentFile]:
        path = self.pin_path(entry)
        if not path.exists():
            files = self._list(entry)
            if not pin:
                return files
            with locked(path.with_suffix(".lock")):  # All jobs use the first listing saved.
                if not path.exists():
                    storage.save(path, files, durable=True)
        if (pinned := storage.load(path, list[DocumentFile])) is None:
            raise InputError(
                f"{path}: this list of the files of {entry.source.path} is damaged.\n"
                "Delete it to list them again, as they are now."
            )
        return pinned

    def pin_path(self, entry: Entry) -> Path:
        def named(source: Source) -> Path:
            unusual = (entry.revision, entry.token_shards) != ("main", False)
            extra = [entry.revision, entry.token_shards] if unusual else []
            listed = Source(*source[:4], include=source.include).identity()
            return self.folder / "listings" / f"{fingerprint(LISTING_VERSION, listed, *extra)}.json"

        former = named(entry.source)  # Version 1 pinned a source anew for each `text_field`.
        return former if former.exists() else named(entry.source._replace(text_field="text"))

    def is_listed(self, entry: Entry) -> bool:
        """Say whether `files` needs no network."""
        return not is_remote(entry.source.path) or self.pin_path(entry).exists()

    def pins(self, entries: Iterable[Entry]) -> str:
        """Return a hash that changes if a remote source's listing is deleted or made anew."""
        paths = map(self.pin_path, entries)
        return fingerprint([path.exists() and sha256_file(path) for path in paths])

    def local_state(self, entry: Entry) -> str | None:
        """Return a hash that changes with a local source's files."""
        if is_remote(entry.source.path):
            return None
        files = (file.listed for file in self.files(entry))
        return fingerprint([(file.name, file.size, file.version) for file in files])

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
        total = sum(map(size, items))
        limit = filled = self._build.settings.range_size or max(
            math.ceil(total / _range_count(total)), smallest, 1
        )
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

    def chunk_ranges(self, chunks: Iterable[Chunk], smallest: int = 0) -> list[list[Chunk]]:
        """Group chunks into ranges. Those of a file that cannot be entered midway stay together."""
        return self.in_ranges(
            list(chunks),
            size=lambda chunk: chunk.span.text_bytes,
            follows=lambda chunk: not chunk.seekable and chunk.span.start > 0,
            smallest=smallest,
        )

    def is_ready(self, file: SourceFile) -> bool:
        """Say whether the file is on this machine, scanned and, if it is curated, judged."""
        if file.key not in self.scanned and file.at_hand:
            scanned = self.curators[file.curator].load(file) if file.curator else file.scanned()
            if scanned:
                self.scanned[file.key] = scanned
                if self._build.in_job and not (file.listed.local or receipts.read(file.path)):
                    receipts.write(file.path, scanned.original.scan.sha256)
        return file.key in self.scanned

    def require(self, files: Iterable[SourceFile]) -> None:
        """Make these files ready, or raise `Request` for the tasks that will."""
        missing = [file for file in {f.key: f for f in files}.values() if not self.is_ready(file)]
        if any(file.curator for file in missing):
            self._curate(missing)
            return
        span_bytes = min(_SPAN_BYTES, self._build.settings.range_size or _SPAN_BYTES)
        unscanned = [file for file in missing if file.at_hand or not file.scanned()]
        ranges = self.in_ranges(unscanned, lambda file: file.listed.size)
        scans = [ScanFiles(each, span_bytes) for each in ranges]
        inline = self._build.in_job and len(scans) == 1 and scans[0].size <= INLINE_BYTES
        absent = [file for file in missing if not file.at_hand]
        plans: list[Plan] = [*([FetchFiles(absent)] if absent else []), *([] if inline else scans)]
        if plans:
            raise Request(plans)
        if inline:
            scans[0].run(self._build.ledger, self._build.threads)
            self.require(missing)

    def _curate(self, files: Sequence[SourceFile]) -> None:
        groups: dict[str, list[SourceFile]] = {}
        for file in files:
            groups.setdefault(file.curator, []).append(file)
        plain = groups.pop("", [])
        work = [(self.curators[name], group) for name, group in groups.items()]
        self.require([*plain, *(f for curator, group in work for f in curator.originals(group))])
        self.perform([plan for curator, group in work for plan in curator.plans(group)])
        if not all(map(self.is_ready, files)):
            raise changed_meanwhile()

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
        return self.scanned[file.key]

    def text_bytes(self, excerpt: Excerpt) -> int:
        """Return an excerpt's exact size. A partial chunk is read once, and its size is saved."""
        chunk, first, stop = excerpt
        if stop - first == chunk.span.docs:
            return chunk.span.text_bytes
        path = self.folder / "sizes" / f"{chunk.name}-{first}-{stop}.json"
        if (size := storage.load(path, int)) is None:
            size = sum(batch.text_bytes for batch in documents_of([excerpt]).batches())
            storage.save(path, size)
        return size

    def in_order(
        self,
        files: Sequence[SourceFile],
        wanted: float = 0,
        measure: Callable[[ScannedFile], float] = lambda scanned: 0,
    ) -> Iterator[ScannedFile]:
        """Yield the files in order, fetching and scanning them only as the caller needs them.

        At a file that is not ready, this requires as many files as should bring the sum of
        `measure` to `wanted`. Once that sum is reached, it requires an eighth more bytes than it
        has yielded, so that a poor estimate causes few reruns of the step.
        """
        size, found = 0, 0.0
        for at, file in enumerate(files):
            if not self.is_ready(file):
                short = (wanted - found) * size / found if 0 < found < wanted else size / 8
                if file.curator:
                    short = min(short, MOST_GROWTH * size)
                self.require(covering(files[at:], wanted if wanted == math.inf else short))
            yield (scanned := self.get(file))
            size, found = size + file.listed.size, found + measure(scanned)


def covering(files: Iterable[SourceFile], size: float) -> Iterator[SourceFile]:
    """Yield the fewest leading files whose sizes add up to `size`, and always at least one."""
    for file in files:
        yield file
        if (size := size - file.listed.size) <= 0:
            return


def _refuse_own_output(data_dir: Path, source: Source, files: Iterable[DocumentFile]) -> None:
    root, whole = data_dir.resolve(), not (source.subset or source.split)
    around = whole and root.is_relative_to(Path(source.path).expanduser().resolve())
    folders = map(Path, {dirname(file.location) for file in files})
    if around or any(path.resolve().is_relative_to(root / "tokenizers") for path in folders):
        raise InputError(
            f"{source.path}: these documents include what is built in {data_dir}.\n"
            "Name them more narrowly, as in 'FOLDER/*.jsonl', or set another data_dir."
        )
