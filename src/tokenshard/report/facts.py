"""What the report shows, measured from the data folder. It reads samples, never a whole corpus."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenshard.audit.byte_counts import ByteCounts, PieceTable, SidecarCounts, sidecar_sum
from tokenshard.audit.round_trip import Audit, audit
from tokenshard.audit.source_bytes import SourceBytes
from tokenshard.documents import Batch, Documents
from tokenshard.engine import storage
from tokenshard.manifest.listing import Listing
from tokenshard.manifest.model import BlendEntry, ShardSetEntry, Stream
from tokenshard.report.comparison import Measured, compare
from tokenshard.tokenizers import Tokenizer
from tokenshard.verification import texts

_SAMPLE_BYTES = 16 * 2**20
"""The amount of text to sample, which is shared evenly among the sources."""
_LENGTH_TOKENS = 20_000_000
_LONGEST = 8
_EXCERPT_CHARACTERS, _CANDIDATES = 220, 50

Text = Mapping[str, Documents]
"""The validation documents of a dataset or blend, by source."""


@dataclass(frozen=True)
class TokenizerFacts:
    measured: Measured
    longest: list[bytes]
    splits: dict[str, list[bytes]]
    """The tokens of each source's excerpt."""

    @property
    def name(self) -> str:
        return self.measured.name


@dataclass(frozen=True)
class EntryFacts:
    entry: ShardSetEntry
    training_tokens: int
    training_shards: int
    lengths: NDArray[np.int64]
    """The lengths, in tokens, of the entry's first training documents."""
    audit: Audit
    decoded: bool
    """Whether the documents are absent, so that the audit saw only decoded text."""


class Stage(NamedTuple):
    name: str
    jobs: int
    seconds: float
    memory: int


@dataclass(frozen=True)
class Facts:
    entries: list[EntryFacts]
    tokenizers: list[TokenizerFacts]
    samples: dict[str, Batch]
    stages: list[Stage]

    @property
    def curated(self) -> list[ShardSetEntry]:
        return [each.entry for each in self.entries if each.entry.curation]

    @property
    def blends(self) -> list[BlendEntry]:
        return [each.entry for each in self.entries if isinstance(each.entry, BlendEntry)]


def measure(
    listing: Listing, text_of: Callable[[ShardSetEntry], Text | None], records: Path
) -> Facts:
    entries = [entry for entry in listing.entries if any(map(listing.found, entry.streams))]
    tokenizers = {entry.tokenizer_name: listing.load(entry) for entry in entries}
    sources: dict[str, Iterable[Batch]] = {}
    measured = []
    for entry in entries:
        tokenizer, text = tokenizers[entry.tokenizer_name], text_of(entry)
        if text is None:
            for name, batches in _decoded_sources(listing, entry, tokenizer).items():
                sources.setdefault(name, batches)
        else:
            sources |= {name: documents.batches() for name, documents in text.items()}
        measured.append(_entry_facts(listing, entry, tokenizer, text))
    leading = {
        name: _leading(each, _SAMPLE_BYTES // len(sources)) for name, each in sources.items()
    }
    samples = {name: batch for name, batch in leading.items() if batch.text_bytes}
    excerpts = {name: _excerpt(batch) for name, batch in samples.items()}
    compared = [
        _tokenizer_facts(each, tokenizers[each.name], excerpts)
        for each in compare(tokenizers, {name: [batch] for name, batch in samples.items()})
    ]
    return Facts(measured, compared, samples, _stages(records))


def _present(listing: Listing, entry: ShardSetEntry, stream: Stream) -> list[Path]:
    return [path for path in listing.shards(entry, stream) if path.is_file()]


def _entry_facts(
    listing: Listing, entry: ShardSetEntry, tokenizer: Tokenizer, text: Text | None
) -> EntryFacts:
    validation = _present(listing, entry, entry.streams[0])
    if text is None:
        found = audit(tokenizer, texts.decoded(entry, validation, tokenizer))
        counts = found.counts
        if entry.validation_bytes:
            counts = counts._replace(text=entry.validation_bytes.text)
        warning = counts.warning(PieceTable(tokenizer).cause)
        found = Audit(found.docs, found.tokens, counts, 0, [], warning)
    else:
        found = audit(tokenizer, (batch for each in text.values() for batch in each.batches()))
    if entry.operations and (listed := entry.validation_bytes):
        counts = ByteCounts(listed.text, listed.pieces or 0)
        cause = PieceTable(tokenizer, entry.operations).cause
        found = replace(found, counts=counts, warning=counts.warning(cause))
    if sidecars := [path for path in listing.sidecars(entry) if path.is_file()]:
        counts = SidecarCounts(found.counts.text, sidecar_sum(sidecars))
        found = replace(found, counts=counts, warning=counts.warning(""))
    shards = [path for stream in entry.training for path in _present(listing, entry, stream)]
    lengths, seen = [np.zeros(0, np.int64)], 0
    for encoded in texts.encoded_documents(entry, shards):
        lengths.append(np.diff(encoded.offsets) - 1)
        if (seen := seen + len(encoded.ids)) >= _LENGTH_TOKENS:
            break
    tokens = sum(entry.format.open(path, entry.vocab_size).tokens for path in shards)
    return EntryFacts(entry, tokens, len(shards), np.concatenate(lengths), found, text is None)


def _decoded_sources(
    listing: Listing, entry: ShardSetEntry, tokenizer: Tokenizer
) -> dict[str, Iterator[Batch]]:
    """Return the decoded validation documents, by source.

    A blend's validation shards hold one source after another.
    """
    stream = entry.streams[0]

    def documents(first: int, stop: int) -> Iterator[Batch]:
        for encoded in texts.encoded_documents(entry, _present(listing, entry, stream)):
            docs = len(encoded.offsets) - 1
            if first < docs:
                yield texts.decode(tokenizer, encoded).slice(max(first, 0), min(stop, docs))
            first, stop = first - docs, stop - docs
            if stop <= 0:
                return

    if not stream.sources:
        return {f"{entry.name}, decoded": documents(0, 2**62)}
    ends = np.cumsum([source.docs for source in stream.sources]).tolist()
    return {
        f"{source.name}, decoded": documents(end - source.docs, end)
        for source, end in zip(stream.sources, ends, strict=True)
    }


def _leading(batches: Iterable[Batch], text_bytes: int) -> Batch:
    taken = [Batch.from_texts([])]
    for batch in batches:
        taken.append(
            batch.slice(0, int(np.searchsorted(batch.offsets - batch.offsets[0], text_bytes)))
        )
        if (text_bytes := text_bytes - batch.text_bytes) <= 0:
            break
    return Batch.join(taken)


def _excerpt(batch: Batch) -> str:
    """Return the start of a typical document: long enough, and with median bytes per character."""
    starts = [text.strip()[:_EXCERPT_CHARACTERS] for text in batch.slice(0, _CANDIDATES).texts()]
    longest = max(map(len, starts))
    full = sorted((t for t in starts if len(t) == longest), key=lambda text: len(text.encode()))
    text = full[len(full) // 2]
    words = text.rpartition(" ")[0]
    return words if len(words) > 0.8 * _EXCERPT_CHARACTERS else text


def _tokenizer_facts(
    measured: Measured, tokenizer: Tokenizer, excerpts: dict[str, str]
) -> TokenizerFacts:
    spelled = tokenizer.token_bytes()
    return TokenizerFacts(
        measured=measured,
        longest=[t for t in sorted(spelled, key=len, reverse=True)[:_LONGEST] if len(t) > 1],
        splits={source: _split(tokenizer, spelled, text) for source, text in excerpts.items()},
    )


def _split(tokenizer: Tokenizer, spelled: list[bytes], text: str) -> list[bytes]:
    """Return each token's text. Under a transform, that is its share of the original."""
    if not tokenizer.transform:
        return [spelled[id] for id in tokenizer.encode(text)]
    batch = Batch.from_texts([text])
    ends = np.cumsum(SourceBytes(tokenizer).of(batch, tokenizer.encode_batch(batch))).tolist()
    return [text.encode()[start:stop] for start, stop in pairwise(ends)]


def _stages(records: Path) -> list[Stage]:
    """Return each stage's time and memory, from the newest record of each of its jobs.

    Stages are in the order in which they first finished.
    """
    found = filter(Path.is_file, records.glob("*/**/*.json"))  # A step may be named NAME.json.
    paths = sorted(found, key=lambda path: path.stat().st_mtime_ns)
    usages = defaultdict(list)
    for path in {path.parent: path for path in paths}.values():
        if usage := (storage.load(path, storage.Json) or {}).get("usage"):
            usages[path.relative_to(records).parts[0]].append(usage)
    usages.pop("write_report", None)
    return [
        Stage(rule, len(jobs), sum(j["seconds"] for j in jobs), max(j["memory"] for j in jobs))
        for rule, jobs in usages.items()
    ]
