"""The corpus: finding its files, checking them, and separating validation from training."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tokenshard import console, documents
from tokenshard.advice import remedies
from tokenshard.config.tokenizer import TokenizerSettings
from tokenshard.curation.marks import Criteria
from tokenshard.engine import storage
from tokenshard.engine.steps import Build, Step
from tokenshard.engine.storage import Json
from tokenshard.engine.tasks import Reservation, Work
from tokenshard.errors import InputError
from tokenshard.files import combined_sha256, fingerprint
from tokenshard.shards import source as token_shards
from tokenshard.sources import order, sidecar
from tokenshard.sources.cache import INLINE_BYTES, SourceCache
from tokenshard.sources.chunks import Decoding, Excerpt
from tokenshard.sources.curator import Curator, HeldDocuments
from tokenshard.sources.files import SLOW_SCAN, ScannedFile, SourceFile
from tokenshard.sources.items import Items
from tokenshard.steps.fetching import FetchPublishedDocuments, FormerDownloads
from tokenshard.steps.listing import DOCUMENTS, FORMER, ITEMS, ListSources, docs_entry
from tokenshard.steps.models import FetchTokenizer, KeepModel

_MOST_DEFAULT_VAL_DOCS = 50_000


@dataclass(frozen=True)
class FileSummary:
    sha256: str
    docs: int
    text_bytes: int
    content: str

    @classmethod
    def of(cls, scanned: ScannedFile) -> "FileSummary":
        scan = scanned.scan
        return cls(scan.sha256, scan.docs, scan.text_bytes, scanned.content)


@dataclass(frozen=True)
class Checked:
    files: list[FileSummary]
    """A summary of every file of the corpus, or of as many leading files as were needed."""
    val_docs: int
    val_bytes: int
    """An upper bound on the bytes of text in validation."""


class Corpus:
    def __init__(self, build: Build) -> None:
        self.build, self._settings, self.cache = build, build.settings, build.get(SourceCache)

    @cached_property
    def _downloaded(self) -> FetchPublishedDocuments | FormerDownloads | None:
        """The step that downloads the corpus into the data folder, or None if no step does."""
        if self._settings.docs is None:
            if self._settings.include:
                raise InputError(
                    "`include` chooses among the files of `docs`, which is not set.\n"
                    "Set docs, or move `include` to an entry of a blend file."
                )
            return self.build.get(FetchPublishedDocuments, DOCUMENTS)
        former = self.build.get(FormerDownloads, DOCUMENTS)
        return former if not self.is_local and former.is_usable else None

    @cached_property
    def _listing(self) -> ListSources | None:
        pinned = not (self.is_local or self._downloaded)
        return self.build.get(ListSources, DOCUMENTS) if pinned else None

    @property
    def is_local(self) -> bool:
        return self._settings.docs is not None and not documents.is_remote(self._settings.docs)

    @property
    def decoder(self) -> FetchTokenizer | KeepModel | None:
        """The tokenizer that made the documents, if they are token shards."""
        if (name := self._settings.docs_tokenizer) is None:
            return None
        if name in self._settings.tokenizers:
            if self.build.variant(name).settings.model in (None, "published"):
                raise InputError(
                    f"docs_tokenizer: the variant {name} names no model file.\n"
                    "Give the file's path, or a variant that has it as its `model`."
                )
            return self.build.get(FetchTokenizer, name)
        return self.build.get(KeepModel, "docs_tokenizer")

    def inputs(self) -> list[Work]:
        """Return the work that must be done before any file can be read."""
        fetching: Work | None = self._downloaded
        if isinstance(fetching, FormerDownloads):  # No rule runs `FormerDownloads` any more.
            fetching = self.build.get(ListSources, DOCUMENTS, FORMER)
        found = fetching, self._listing, self.decoder and self.decoder.model
        return [*filter(None, found), *self.item_listing]

    @cached_property
    def item_listing(self) -> list[ListSources]:
        return self.build.get(ListSources, ITEMS).if_needed

    @cached_property
    def _listed(self) -> list[documents.DocumentFile]:
        if self._downloaded:
            paths = (self.build.root / name for name in self._downloaded.result.documents)
            files = [file for path in paths for file in documents.list_files(str(path))]
        else:
            if self._listing:
                self._listing.result  # noqa: B018
            files = [file.listed for file in self.cache.files(self.build.get(docs_entry))]
        if self.decoder:
            files.sort(key=lambda file: token_shards.stream_order(Path(file.name)))
        return files

    @cached_property
    def files(self) -> list[SourceFile]:
        def read_with(decoding: Path | None) -> list[SourceFile]:
            return self.cache.to_read(self.build.get(docs_entry), self._listed, decoding)

        files = read_with(None)
        if not self.decoder:
            return files
        decoding = Decoding([file.path for file in files], self.decoder.saved)
        key = fingerprint(storage.plain(decoding), [f.key for f in files], self.interpretation)
        path = self.cache.folder / "decodings" / f"{key}.json"
        if self.build.in_job:
            storage.save(path, decoding)
        return read_with(path)

    @cached_property
    def sidecars(self) -> list[Json | None]:
        if self._listing:
            return [self._listing.result.sidecar] * len(self.files)
        return [sidecar.read_sidecar(file.path) for file in self.files]

    @property
    def sidecar(self) -> Json | None:
        return self.sidecars[0] if len(self.files) == 1 else None

    @property
    def commit(self) -> str | None:
        if self._downloaded:
            return self._downloaded.result.commit
        remote = self._listed[0].hub_file
        return remote.repo.commit if remote else None

    @cached_property
    def is_lazy(self) -> bool:
        """Whether files are fetched only when needed, in which case totals may be unknown."""
        must_read_all = self._settings.docs_sha256 or self.decoder
        return bool(self._listing and not must_read_all and len(self._listed) > 1)

    def guard(self, replaced: Iterable[Path]) -> None:
        """Raise, before any job runs, if the build would read one of the files in `replaced`."""
        settings, named = self._settings, []
        if self.is_local and self._listed and self.decoder:  # Listing them checks the location.
            named = [file.location for file in self._listed]
        if (name := settings.docs_tokenizer) is not None:
            variant = settings.tokenizers.get(name)
            # This is the model file, or the folder that contains it.
            named.append((variant and variant.model) or name)
        inputs = {Path(location).expanduser().resolve() for location in named}
        for path in replaced if inputs else ():
            if inputs & {path.resolve(), path.resolve().parent}:
                raise InputError(
                    f"{path}: this build would both read this file and replace it.\n"
                    "Ask for another variant, or set another data_dir."
                )

    @cached_property
    def interpretation(self) -> object:
        """Everything that determines how the files' bytes are parsed into documents."""
        decoder = self.decoder and self.decoder.reading_identity
        parting = filter(None, [self._settings.text_separator])
        return documents.READER_VERSION, self._settings.text_field, decoder, *parting

    def content(self, files: Sequence[FileSummary]) -> str:
        """Return a hash of these files' documents, which ignores file names and times.

        A file's name can decide how its bytes are parsed, so the hash also covers the number of
        documents and the size of their text.
        """
        docs, text_bytes = sum(f.docs for f in files), sum(f.text_bytes for f in files)
        sha256 = combined_sha256([file.sha256 for file in files])
        return fingerprint(sha256, docs, text_bytes, self.interpretation)

    @property
    def checksum(self) -> "Checksum":
        return self.build.get(Checksum, DOCUMENTS)

    @property
    def val_docs(self) -> int:
        return self.checksum.result.val_docs

    @cached_property
    def items(self) -> Items | None:
        named = self._settings.decontaminate
        return Items(self.cache, named, self.holds) if named else None

    def curation(self) -> list[object]:
        """Return the curation settings that a step's key must include, or [] if there are none."""
        for listing in self.item_listing:
            listing.result  # noqa: B018
        keys = self._settings.curation()
        return [keys, self.items and self.items.identity()] if keys else []

    @cached_property
    def chosen(self) -> list[SourceFile]:
        """The corpus's files, holding only the documents that `where` chooses."""
        criteria, files = Criteria(self._settings.where, self._settings.dedup), self.files
        return Curator(self.cache, files, criteria).curated(files) if criteria.where else files

    def holds(self) -> list[order.Hold]:
        return list(order.leading(self.cache, self.chosen, self.val_docs))

    @cached_property
    def kept(self) -> list[SourceFile]:
        """The corpus's files, holding only validation and the training documents that are kept."""
        criteria = Criteria(self._settings.where, self._settings.dedup)
        if criteria.dedup == "none" and not self.items:
            return self.chosen
        held = HeldDocuments.of(self.holds(), by_content=False)
        return Curator(self.cache, self.files, criteria, held, self.items).curated(self.files)

    def check_downloads(self, scans: Sequence[ScannedFile]) -> None:
        if self._downloaded:
            self._downloaded.require_unchanged(scans)

    def leading(self, files: int, curated: bool = False) -> list[ScannedFile]:
        wanted = (self.kept if curated else self.files)[:files]
        self.cache.require(wanted)
        return list(map(self.cache.get, wanted))

    def validation(self) -> list[Excerpt]:
        return order.leading_excerpts(self.cache, self.kept, self.val_docs)

    @property
    def held_out(self) -> order.Held:
        """The number of leading validation documents in each file, by the file's hash.

        It is empty when `where` is set. Use `holds` in that case.
        """
        held: order.Held = {}
        left = 0 if self._settings.where else self.val_docs
        for file in self.checksum.result.files:
            if docs := min(file.docs, left):
                held[file.sha256] = max(held.get(file.sha256, 0), docs)
            left -= docs
        return held

    @property
    def published_val_docs(self) -> int | None:
        return sidecar.count_in(self.sidecar, "docs_val", "num_val_docs")


def sample_share(
    settings: TokenizerSettings, checked: Checked, docs: int, text_bytes: int
) -> float:
    """Return how much of a tokenizer's sample a prefix of the corpus of this size covers.

    A result of 1 or more means that the prefix is sure to contain the whole sample.
    """
    held_docs, held_bytes = (
        (0, 0) if settings.train_on_val else (checked.val_docs, checked.val_bytes)
    )
    return max(
        docs / (held_docs + (settings.train_docs or math.inf)),
        text_bytes / (held_bytes + (settings.train_bytes or math.inf) + 1),
    )


class Checksum(Step[Checked]):
    """Checks the corpus against its stated hash and count, and decides what is held out.

    If the corpus is fetched lazily, only the files that validation needs are read. If the step's
    name ends with a variant's name, it also reads and curates the files that the variant's
    tokenizer is trained on.
    """

    rule = "checksum"

    def __init__(self, build: Build, name: str, *variant: str) -> None:
        super().__init__(build, name, *variant)
        self._corpus = build.get(Corpus)
        self._sample = build.variant(*variant).settings if variant else None

    def identity(self) -> object:
        corpus, sample = self._corpus, self._sample
        return (
            [(f.listed.name, f.listed.size, f.listed.version) for f in corpus.files],
            corpus.interpretation,
            [each for each in enumerate(corpus.sidecars) if each[1] is not None],
            self.build.settings.model_dump(include={"docs_sha256", "num_val_docs", "on_bad_doc"}),
            sample and sample.model_dump(include={"train_bytes", "train_docs", "train_on_val"}),
            *(corpus.curation() if sample else filter(None, [self.build.settings.where])),
        )

    def inputs(self) -> list[Work]:
        corpus = self._corpus
        return [corpus.checksum, *corpus.item_listing] if self._sample else corpus.inputs()

    def resources(self) -> Reservation:
        return Reservation(4 * INLINE_BYTES / SLOW_SCAN)

    def run(self, threads: int) -> Checked:
        if self._sample:
            return self._with_sample(self._sample, self._corpus.checksum.result)
        corpus, asked = self._corpus, self.build.settings.num_val_docs
        asked = corpus.published_val_docs if asked is None else asked
        wanted = 100 * _MOST_DEFAULT_VAL_DOCS if asked is None else max(asked, 1)
        listed = [file.listed.hub_file for file in corpus.files]
        sidecar.check_listed(listed, corpus.sidecar, self.build.settings.docs_sha256)
        if not corpus.is_lazy:
            self._check(corpus.leading(len(corpus.files)))
        chosen = [scanned for scanned, _ in order.leading(corpus.cache, corpus.chosen, wanted)]
        scans = corpus.leading(len(chosen if corpus.is_lazy else corpus.files))
        if corpus.is_lazy:
            self._check(scans)
        total, where = sum(scanned.scan.docs for scanned in chosen), self.build.settings.where
        if where and not total:
            raise InputError(f"where: {where!r} chooses no document.\nCheck the condition.")
        if asked is None:
            asked = min(max(total // 100, 1), total - 1, _MOST_DEFAULT_VAL_DOCS)
        if asked > total:
            raise InputError(
                f"{asked:,} validation documents are asked for, but there are only {total:,} "
                f"documents{' that `where` chooses' if where else ''}.\n"
                + remedies("set a lower <num_val_docs>")
            )
        held = order.leading_excerpts(corpus.cache, corpus.chosen, asked)
        val_bytes = sum(excerpt.chunk.span.text_bytes for excerpt in held)
        return Checked(list(map(FileSummary.of, scans)), asked, val_bytes)

    def _check(self, scans: list[ScannedFile]) -> None:
        corpus, stated = self._corpus, self.build.settings.docs_sha256
        corpus.check_downloads(scans)
        if corpus.decoder:
            token_shards.warn_of_losses([f.path for f in corpus.files], corpus.decoder.saved.loaded)
        for scanned, described in zip(scans, corpus.sidecars, strict=False):
            if described:
                sidecar.check(scanned.file.path, scanned.scan, described, hash_too=stated is None)
        sha256 = combined_sha256([scanned.scan.sha256 for scanned in scans])
        where = self.build.settings.docs or corpus.files[0].path
        if stated not in (None, sha256):
            raise sidecar.wrong_hash(where, sha256, stated, "docs_sha256")
        if not (docs := sum(scanned.scan.docs for scanned in scans)):
            raise InputError(f"{where}: there are no documents here.\nCheck docs and text_field.")
        if len(scans) == len(corpus.files):
            console.say(f"Checked {docs:,} documents; SHA-256 {sha256}.")

    def _with_sample(self, settings: TokenizerSettings, checked: Checked) -> Checked:
        def share(scanned: ScannedFile) -> float:
            return sample_share(settings, checked, scanned.scan.docs, scanned.scan.text_bytes)

        wanted = 1 if settings.train_docs or settings.train_bytes else math.inf
        files, docs, text_bytes = [], 0, 0
        for scanned in self._corpus.cache.in_order(self._corpus.kept, wanted, share):
            files.append(FileSummary.of(scanned))
            docs, text_bytes = docs + files[-1].docs, text_bytes + files[-1].text_bytes
            if sample_share(settings, checked, docs, text_bytes) >= 1:
                break
        return Checked(files, checked.val_docs, checked.val_bytes)
