"""The sources' files: listed, fetched and surveyed once each, and only when first needed."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tokenshard import console
from tokenshard.blends.recipe import Entry, Source
from tokenshard.documents import (
    READER_VERSION,
    DocumentFile,
    Part,
    Reading,
    Survey,
    cached_path,
    fetch,
    is_remote,
    list_files,
    survey,
)
from tokenshard.errors import InputError
from tokenshard.files import fingerprint, locked, read_json, sha256_file, write_json
from tokenshard.pipeline.corpus import refuse_own_output
from tokenshard.pipeline.steps import Build
from tokenshard.shards.spool import Chunk

LISTING_VERSION = 1
_SPAN_BYTES = 32 * 2**20


@contextmanager
def naming(entry: Entry) -> Iterator[None]:
    """Start any message with the blend file and entry that it concerns."""
    try:
        yield
    except InputError as error:
        if not str(error).startswith(entry.where):
            error.args = (f"{entry.where}: {error}",)
        raise


@dataclass(frozen=True)
class Stocked:
    """A file that is on this machine, and surveyed."""

    key: str
    file: DocumentFile
    path: Path
    reading: Reading
    survey: Survey

    def chunks(self, first: int = 0, stop: int | None = None) -> Iterator[tuple[Chunk, int, int]]:
        """Each chunk that holds any of these documents, and which of its own they are."""
        stop = self.survey.docs if stop is None else stop
        for span in self.survey.spans:
            if first < span.docs and stop > 0:
                chunk = Chunk(Part(self.path, span, self.reading), self.survey.sha256)
                yield chunk, max(first, 0), min(stop, span.docs)
            first, stop = first - span.docs, stop - span.docs


class Stock:
    """All blends and tokenizers of a data folder share one."""

    def __init__(self, build: Build) -> None:
        self.folder, self.threads = build.private / "sources", 1
        self.skip_bad = build.settings.on_bad_doc == "skip"
        self._build = build
        self._span_bytes = min(_SPAN_BYTES, build.settings.range_size or _SPAN_BYTES)
        self._listings: dict[Source, list[DocumentFile]] = {}
        self._stocked: dict[str, Stocked] = {}

    def files(self, entry: Entry, pin: bool = True) -> list[DocumentFile]:
        """A remote source is listed once and for all, so that a top-up sees the same files."""
        source = entry.source
        if source not in self._listings:
            with naming(entry):
                remote = is_remote(source.path)
                self._listings[source] = (
                    self._remote(source, pin) if remote else self._local(source)
                )
        return self._listings[source]

    def _local(self, source: Source) -> list[DocumentFile]:
        with console.muted(self._build.in_job):  # The main process has named what is not read.
            files = list_files(source.path, source.subset, source.split)
        narrowed = bool(source.subset or source.split)
        refuse_own_output(self._build.root, source.path, map(self.path, files), narrowed)
        return files

    def _remote(self, source: Source, pin: bool) -> list[DocumentFile]:
        record = self._listing(source)
        if not record.exists():
            files = list_files(source.path, source.subset, source.split)
            if not pin:
                return files
            with locked(record.with_suffix(".lock")):  # The first job's listing is everyone's.
                if not record.exists():
                    write_json(record, [file.to_json() for file in files])
        return [DocumentFile.from_json(file) for file in read_json(record)]

    def pins(self, entries: Iterable[Entry]) -> str:
        """Changes if a remote source's listing is deleted, or made anew with other files."""
        records = [self._listing(entry.source) for entry in entries]
        return fingerprint([record.exists() and sha256_file(record) for record in records])

    def is_listed(self, entry: Entry) -> bool:
        """Whether `files` needs no network."""
        return not is_remote(entry.source.path) or self._listing(entry.source).exists()

    def knows(self, key: str) -> bool:
        """Whether the file was surveyed, and is still here."""
        return self._record(key).exists() and self.has(self.load(key).file)

    def path(self, file: DocumentFile) -> Path:
        return Path(file.location) if file.local else cached_path(file, self.folder / "downloads")

    def has(self, file: DocumentFile) -> bool:
        return file.local or self.path(file).exists()

    def fetch(self, entry: Entry, file: DocumentFile) -> Path:
        with naming(entry):
            return fetch(file, self.path(file))

    def get(self, entry: Entry, file: DocumentFile) -> Stocked:
        """A survey outlives a change of `range_size`, so that nothing is encoded twice."""
        reading = Reading(entry.source.text_field, self.skip_bad)
        path = self.fetch(entry, file)
        place = file.location if file.local else path.parent.name
        state = place, file.name, file.size, file.version
        key = fingerprint(READER_VERSION, state, reading.text_field, self.skip_bad)
        if not self.knows(key):
            progress = console.Progress(f"Checking {file.location}", file.size)
            with naming(entry):
                found = survey(path, reading, self._span_bytes, self.threads, progress.advance)
            for message in found.messages(file.location):
                console.warn(message)
            write_json(
                self._record(key),
                {
                    "file": file.to_json(),
                    "text_field": reading.text_field,
                    "survey": found.to_json(),
                },
            )
        return self.load(key)

    def load(self, key: str) -> Stocked:
        """A file that `get` has returned before, perhaps in another job."""
        if key not in self._stocked:
            record = read_json(self._record(key))
            file = DocumentFile.from_json(record["file"])
            reading = Reading(record["text_field"], self.skip_bad)
            found = Survey.from_json(record["survey"])
            self._stocked[key] = Stocked(key, file, self.path(file), reading, found)
        return self._stocked[key]

    def _listing(self, source: Source) -> Path:
        return self.folder / "listings" / f"{fingerprint(LISTING_VERSION, source)}.json"

    def _record(self, key: str) -> Path:
        return self.folder / "surveys" / f"{key}.json"
