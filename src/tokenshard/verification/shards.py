"""The checks on the files of one dataset or blend."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from pathlib import Path
from string import digits

import numpy as np

from tokenshard import console
from tokenshard.errors import InputError, describe
from tokenshard.files import sha256_file
from tokenshard.formats.base import REBUILD, Bounds, Shard
from tokenshard.layout import folders
from tokenshard.manifest.listing import Listing
from tokenshard.manifest.model import ShardSetEntry, Stream
from tokenshard.parallel import available_cores, ordered_map
from tokenshard.verification.findings import Findings, Status
from tokenshard.verification.overlap import Overlap
from tokenshard.verification.scanning import Run, Runs, Scan, scan

_SAMPLED_DOCS = 200
_MOST_THREADS = 8
_MOST_NAMED = 5


@dataclass
class Tally:
    """What one stream's shards were found to hold."""

    stream: Stream
    paths: list[Path]
    whole: bool
    """False for the leading shards of a longer stream."""
    sound: bool
    """Whether the shards can be read, and follow one another from the first."""
    tokens: int = 0
    delimiters: int = 0
    docs: int = 0
    sample: dict[int, tuple[Run, Path]] = field(default_factory=dict)
    """The sampled documents by number, each with the shard in which it ends."""


class ShardChecks:
    def __init__(self, listing: Listing, entry: ShardSetEntry, findings: Findings) -> None:
        self._listing, self._entry, self._findings = listing, entry, findings
        self._hashes = {listing.path(name): sha for name, sha in (entry.files or {}).items()}
        self._scanned: set[Path] = set()
        self._matching = 0
        self.uncountable = ""
        """Why delimiters cannot tell the documents apart, if they cannot."""
        if entry.delimiters.start == entry.delimiters.end:
            self.uncountable = "No one token marks where a document begins or ends."
        self.tallies = [self._locate(stream) for stream in entry.streams]
        self._has_bounds = entry.format.whole_documents or (
            bool(entry.origins) and all(listing.path(name).is_file() for name in entry.origins)
        )
        if entry.operations and not self._has_bounds:
            self.uncountable = "Documents may hold the delimiter, and their origins are missing."

    def run(self) -> None:
        findings, entry = self._findings, self._entry
        self._find_strays()
        size = sum(path.stat().st_size for tally in self.tallies for path in tally.paths)
        progress = console.Progress(f"Checking {entry.name}", size)
        overlaps = [
            Overlap(
                tally.stream.name,
                Runs.join([r for _, r in self._documents(tally, progress)]),
                entry.delimiters,
            )
            for tally in self.tallies[: len(entry.held_out)]
        ]
        for tally in self.tallies[len(overlaps) :]:
            for first, runs in self._uncut_documents(tally, progress):
                for overlap in overlaps:
                    overlap.add(runs, tally.stream.name, first)
        self._check_other_files()
        self._check_origins()

        shards, tokens = len(self._scanned), sum(tally.tokens for tally in self.tallies)
        docs = sum(tally.delimiters for tally in self.tallies)
        findings.passed("files", "None is missing, and none is stray.")
        findings.passed("headers", f"{shards:,} shards have the sizes that they state.")
        if entry.files is None:
            findings.add("hashes", "skipped", "This manifest has none.")
        findings.passed("hashes", f"{self._matching:,} files match.")
        findings.passed("ids", f"All are below {entry.vocab_size:,}.")
        counted = "" if self.uncountable else f", and {docs:,} documents by their delimiters"
        findings.passed("counts", f"{tokens:,} tokens{counted}.")
        if self.uncountable:
            findings.add("overlap", "skipped", self.uncountable)
            return
        for overlap in overlaps:
            overlap.conclude(findings, entry.held_out_apart)
        findings.passed("overlap", "No held-out document occurs in training.")

    def _locate(self, stream: Stream) -> Tally:
        promised = self._listing.shards(self._entry, stream)
        present = [path for path in promised if path.is_file()]
        expected = self._listing.expected(self._entry, stream)
        if missing := sorted(set(expected) - set(present)):
            self._name_files("damaged", "Missing", missing, "Build or download again.")
        elif len(expected) < len(promised):
            message = f"The first {len(expected):,} of {len(promised):,} training shards are here."
            self._findings.add("files", "ok", message)
        if len(promised) != stream.shards:
            message = f"The manifest counts {stream.shards:,} of them, and lists {len(promised):,}."
            self._findings.add("files", "damaged", f"{stream.glob}: {message}")
        series = groupby(present, lambda path: path.stem.rstrip(digits))  # One for each source.
        counted = all(
            path.stem == f"{start}{n:06d}" for start, own in series for n, path in enumerate(own)
        )
        in_turn = counted or not self._entry.format.mixes_sources
        if not in_turn and not missing:
            self._findings.add("files", "warning", f"{stream.glob}: there are gaps in the numbers.")
        return Tally(stream, present, len(present) == stream.shards, in_turn and not missing)

    def _find_strays(self) -> None:
        listing, entry = self._listing, self._entry
        taken = {path for stream in entry.streams for path in listing.found(stream)}
        taken |= {p for p in folders.trainer_files(listing.path(entry.path)) if p.suffix != ".json"}
        promised = {path for tally in self.tallies for path in listing.shards(entry, tally.stream)}
        promised.update(listing.sidecars(entry))
        if strays := sorted(taken - promised - self._hashes.keys()):
            remedy = "The manifest lists no such file, and a trainer may read it. Move it away."
            self._name_files("damaged", "Stray", strays, remedy)

    def _name_files(self, status: Status, what: str, paths: list[Path], remedy: str) -> None:
        names = [path.relative_to(self._listing.root).as_posix() for path in paths]
        shown = ", ".join(map(self._short, paths[:_MOST_NAMED]))
        more = f" and {len(paths) - _MOST_NAMED:,} more" if paths[_MOST_NAMED:] else ""
        self._findings.add("files", status, f"{what}: {shown}{more}. {remedy}", files=names)

    def _short(self, path: Path) -> str:
        return str(path).removeprefix(f"{self._listing.path(self._entry.path)}/")

    def _fault(self, check: str, path: Path, cause: str) -> None:
        name = path.relative_to(self._listing.root).as_posix()
        message = f"{self._short(path)}: {cause}. {REBUILD}"
        self._findings.add(check, "damaged", message, files=[name])

    def _scans(self, tally: Tally, progress: console.Progress) -> Iterator[Scan]:
        entry, following = self._entry, dict(pairwise(tally.paths))

        def read(path: Path) -> Scan | str:
            try:
                shard = entry.format.open(path, entry.vocab_size)
                places = self._delimiters_in(shard, following.get(path))
                return scan(shard, entry.delimiter, progress.advance, places)
            except (InputError, OSError) as error:
                return describe(error).splitlines()[0].removeprefix(f"{path}: ").rstrip(".")

        scans = ordered_map(read, tally.paths, min(available_cores(), _MOST_THREADS))
        for path, found in zip(tally.paths, scans, strict=True):
            self._scanned.add(path)
            if isinstance(found, str):
                self._fault("headers", path, found)
                tally.sound = tally.whole = False
                continue
            self._check_hash(path, found.sha256)
            if found.lowest < 0 or found.highest >= entry.vocab_size:
                worst = found.lowest or found.highest
                self._fault("ids", path, f"id {worst} is outside the {entry.vocab_size:,} allowed")
                tally.sound = False
            if found.bounds is not None and not self.uncountable:
                between = np.append(np.diff(found.bounds), 1) - 1
                if entry.delimiters.start is not None:
                    between = np.roll(between, 1)
                if not np.array_equal(between, found.runs.tokens):
                    self._fault("counts", path, "its end tokens are not where its index has them")
            yield found

    def _delimiters_in(self, shard: Shard, following: Path | None) -> Bounds | None:
        """Return where a shard's documents have their delimiters, if others may lie within them."""
        entry = self._entry
        if not (entry.operations and self._has_bounds):
            return None
        bounds = shard.recorded_bounds()
        if entry.delimiters.start is not None:
            return bounds[:-1]
        if following and not entry.format.whole_documents:
            runs_on = entry.format.open(following, entry.vocab_size).recorded_bounds()[0] < 0
            bounds = bounds[:-1] if runs_on else bounds
        return bounds[1:] - 1

    def _check_hash(self, path: Path, sha256: str) -> None:
        if self._hashes.get(path, sha256).lower() != sha256:
            self._fault("hashes", path, "its SHA-256 is not the manifest's")
        elif path in self._hashes:
            self._matching += 1

    def _documents(self, tally: Tally, progress: console.Progress) -> Iterator[tuple[int, Runs]]:
        """Scan a stream, and yield its documents shard by shard, with the number of the first."""
        still_open, leads = Run(), self._entry.delimiters.start is not None
        for found in self._scans(tally, progress):
            runs, still_open = found.runs.after(still_open)
            if leads and not tally.delimiters and len(runs):  # What comes before any document.
                if runs[0].tokens and tally.sound:
                    self._fault("counts", tally.paths[0], "it does not begin with a delimiter")
                runs = Runs(runs.keys[1:], runs.tokens[1:])
            tally.tokens += found.shard.tokens
            tally.delimiters += len(found.runs) - 1
            yield self._note(tally, runs, found.shard.path)
        if leads and tally.delimiters:
            yield self._note(tally, Runs.of(still_open), tally.paths[-1])
        elif not leads and still_open.tokens:  # A cap has cut the last document.
            tally.delimiters += 1
            yield self._note(tally, Runs.of(still_open), tally.paths[-1])
        self._check_counts(tally)

    def _uncut_documents(
        self, tally: Tally, progress: console.Progress
    ) -> Iterator[tuple[int, Runs]]:
        """Yield what `_documents` does, but leave out a last document that may have been cut."""
        documents = self._documents(tally, progress)
        first, runs = next(documents, (0, Runs.join([])))
        for following in documents:
            yield first, runs
            first, runs = following
        yield first, Runs(runs.keys[:-1], runs.tokens[:-1]) if self._may_be_cut(tally) else runs

    def _may_be_cut(self, tally: Tally) -> bool:
        """Say whether a budget, a cap or a partial download may end the stream in a document."""
        settings = self._entry.settings
        if settings.shard_size is None:  # parameter-golf's manifest does not say.
            return True
        is_capped = tally.tokens == settings.max_train_tokens or tally.stream.dropped_tokens > 0
        return is_capped or tally.tokens % settings.shard_size == 0

    def _note(self, tally: Tally, runs: Runs, path: Path) -> tuple[int, Runs]:
        """Count and sample the documents that end in a shard. Return the first's number, and them.

        The sample is evenly spaced, and includes the first and the last of these documents.
        """
        first, share = tally.docs, min(max(_SAMPLED_DOCS // len(tally.paths), 2), len(runs))
        for index in np.linspace(0, len(runs) - 1, share).astype(int).tolist():
            tally.sample[first + index] = runs[index], path
        tally.docs += len(runs)
        return first, runs

    def _check_counts(self, tally: Tally) -> None:
        stream = tally.stream
        counts = [("tokens", tally.tokens, stream.tokens)]
        if not self.uncountable:
            counts.append(("documents, by their delimiters", tally.delimiters, stream.docs))
        # Under --max-train-shards, the CaseOps exporter counts all of the document that it cuts.
        full = len(tally.paths) * (self._listing.manifest.shard_size or 0)
        if self._entry.files is None and stream.name == "train" and tally.tokens == full:
            counts[0] = ("tokens", tally.tokens, stream.tokens and min(stream.tokens, full))
        for unit, found, listed in counts:
            if listed is not None and (found > listed or (tally.whole and found < listed)):
                message = f"{stream.name} has {found:,} {unit}; the manifest says {listed:,}."
                self._findings.add("counts", "damaged", message)

    def _check_origins(self) -> None:
        """Check the origins files. Trainers don't need them, so a missing one is only a warning."""
        listed = {self._listing.path(name): sha for name, sha in self._entry.origins.items()}
        if missing := sorted(path for path in listed if not path.is_file()):
            self._name_files("warning", "Origins are missing", missing, "Build or download again.")
        self._hashes |= listed
        self._check_hashes_of(listed)

    def _check_hashes_of(self, paths: Iterable[Path]) -> None:
        for path in filter(Path.is_file, paths):
            with self._findings.catching("hashes"):
                self._check_hash(path, sha256_file(path))

    def _check_other_files(self) -> None:
        """Check indexes, byte sidecars and the counts of `val_bytes`."""
        shards = {
            path for t in self.tallies for path in self._listing.shards(self._entry, t.stream)
        }
        others = sorted({*self._hashes, *self._listing.sidecars(self._entry)} - shards)
        if missing := [path for path in others if not path.is_file()]:
            self._name_files("damaged", "Missing", missing, "Build or download again.")
        self._check_hashes_of(others)
