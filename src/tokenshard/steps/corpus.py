"""The corpus: finding its files, and checking them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tokenshard import console
from tokenshard.advice import remedies
from tokenshard.documents import locations
from tokenshard.engine import storage
from tokenshard.engine.keys import key
from tokenshard.engine.steps import Build, Step
from tokenshard.engine.storage import Json
from tokenshard.engine.tasks import Reservation, Work
from tokenshard.errors import InputError
from tokenshard.files import combined_sha256
from tokenshard.manifest import writing
from tokenshard.recipes.corpus import corpus_entry, corpus_recipe
from tokenshard.recipes.recipe import Recipe
from tokenshard.recipes.source import Entry
from tokenshard.shards import source as token_shards
from tokenshard.sources import sidecar
from tokenshard.sources.cache import INLINE_BYTES, SourceCache
from tokenshard.sources.chunks import Decoding
from tokenshard.sources.files import SLOW_SCAN, ScannedFile, SourceFile
from tokenshard.steps.fetching import FetchPublishedDocuments
from tokenshard.steps.listing import DOCUMENTS, ListSources
from tokenshard.steps.models import FetchTokenizer, KeepModel


class Corpus:
    def __init__(self, build: Build) -> None:
        self.build, self._settings, self.cache = build, build.settings, build.get(SourceCache)
        is_published = self._settings.docs is None
        self.download = build.get(FetchPublishedDocuments, DOCUMENTS) if is_published else None
        self.listing = build.get(ListSources, DOCUMENTS).if_needed
        self.is_remote = locations.is_remote(self._settings.docs or "")
        self.own_mark = build.private / "own_documents.json"
        """Holds `docs`, if the last corpus that was checked here was the user's own."""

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
        return [*filter(None, [self.download, self.decoder and self.decoder.model]), *self.listing]

    @cached_property
    def entry(self) -> Entry:
        for step in filter(None, [self.download, *self.listing]):
            step.wait()
        entry = corpus_entry(self._settings)
        if not self.decoder:
            return entry
        files = self.cache.files(entry.changed(splits=("validation", "train")))
        decoding = Decoding([file.path for file in files], self.decoder.saved)
        name = key(decoding, [file.key for file in files], self.decoder.reading_identity)
        path = self.cache.folder / "decodings" / f"{name}.json"
        if self.build.in_job:
            storage.save(path, decoding)
        return entry.changed(decoding=path)

    @property
    def files(self) -> list[SourceFile]:
        """The files of `docs`, without any that are named as validation or test."""
        return self.cache.files(self.entry)

    @cached_property
    def sidecars(self) -> list[Json | None]:
        files = self.files
        if self.is_remote:
            return [self.listing[0].result.sidecars.get(file.listed.name) for file in files]
        return [sidecar.read_sidecar(file.path) for file in files]

    @property
    def sidecar(self) -> Json | None:
        return self.sidecars[0] if len(self.files) == 1 else None

    @property
    def is_export(self) -> bool:
        """Whether these are parameter-golf's documents, or one file with a sidecar like theirs."""
        return self._settings.docs is None or self.sidecar is not None

    @cached_property
    def recipe(self) -> Recipe:
        stated = [sidecar.count_in(each, "docs_val", "num_val_docs") for each in self.sidecars]
        return corpus_recipe(self._settings, self.entry, self.is_export, stated)

    @property
    def commit(self) -> str | None:
        if self.download:
            return self.download.result.commit
        remote = self.files[0].listed.hub_file
        return remote.repo.commit if remote else None

    @property
    def is_lazy(self) -> bool:
        """Whether files are fetched only when needed, in which case totals may be unknown."""
        must_read_all = self._settings.docs_sha256 or self.decoder
        return self.is_remote and not must_read_all and len(self.files) > 1

    @property
    def checksum(self) -> "Checksum":
        return self.build.get(Checksum, DOCUMENTS)

    def state(self, entry: Entry) -> str | None:
        """Like `SourceCache.state`, but a checked file that is only touched keeps its state."""
        if entry.source == self.entry.source:
            return self.checksum.result.state
        return self.cache.state(entry)

    def guard(self, replaced: Sequence[Path]) -> None:
        """Raise, before any job runs, if the build must not replace the files in `replaced`."""
        settings, named = self._settings, []
        if self.download:
            self._spare_own_work(bool(replaced))
        elif not self.is_remote and (files := self.cache.listed(corpus_entry(settings))):
            named = [file.location for file in files] if self.decoder else []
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

    def _spare_own_work(self, replaces_files: bool) -> None:
        """Raise if `docs` seems to have been forgotten."""
        docs, folders = storage.load(self.own_mark, str), writing.of_own_documents(self.build)
        if folders or (docs and replaces_files):
            raise InputError(
                f"{folders[0] if folders else self.build.root / 'tokenizers'}: this was made from "
                f"{docs or 'your own documents'}, and this run would use the published ones.\n"
                + remedies("set <docs> to yours", "set another <data_dir>", "delete that folder")
            )


@dataclass(frozen=True)
class Checked:
    state: str
    """A hash of the files' names and, as far as they were read, of their documents."""


class Checksum(Step[Checked]):
    """Checks the corpus against its stated hash and count, unless it is fetched lazily."""

    rule = "checksum"

    def __init__(self, build: Build, name: str) -> None:
        super().__init__(build, name)
        self._corpus = build.get(Corpus)
        self.first_pass: Callable[[], list[Work]] | None = None
        """Returns work that will scan the files, so that this step need not."""

    def identity(self) -> object:
        corpus, source = self._corpus, self._corpus.entry.source
        files = [file.key for file in corpus.files], corpus.cache.state(corpus.entry)
        return files, source.location, corpus.sidecars, self.build.settings.docs_sha256

    def inputs(self) -> list[Work]:
        return [*self._corpus.inputs(), *(self.first_pass() if self.first_pass else ())]

    def resources(self) -> Reservation:
        return Reservation(4 * INLINE_BYTES / SLOW_SCAN)

    def run(self, threads: int) -> Checked:
        corpus, cache, settings = self._corpus, self._corpus.cache, self.build.settings
        listed = [file.listed.hub_file for file in corpus.files]
        sidecar.check_listed(listed, corpus.sidecar, settings.docs_sha256)
        cache.require(read := [] if corpus.is_lazy else corpus.files)
        if scans := list(map(cache.get, read)):
            self._check(scans)
        storage.save(corpus.own_mark, settings.docs)
        contents = {scanned.file.listed.name: scanned.content for scanned in scans}
        files = cache.listed(corpus.entry)
        return Checked(key([(f.name, f.split, contents.get(f.name, f.version)) for f in files]))

    def _check(self, scans: list[ScannedFile]) -> None:
        corpus, stated = self._corpus, self.build.settings.docs_sha256
        if corpus.download:
            corpus.download.require_unchanged(scans)
        if corpus.decoder:
            token_shards.warn_of_losses([f.path for f in corpus.files], corpus.decoder.saved.loaded)
        for scanned, described in zip(scans, corpus.sidecars, strict=True):
            if described:
                sidecar.check(scanned.file.path, scanned.scan, described, hash_too=stated is None)
        sha256 = combined_sha256([scanned.scan.sha256 for scanned in scans])
        where = self.build.settings.docs or corpus.files[0].path
        if stated not in (None, sha256):
            raise sidecar.wrong_hash(where, sha256, stated, "docs_sha256")
        if not (docs := sum(scanned.scan.docs for scanned in scans)):
            raise InputError(f"{where}: there are no documents here.\nCheck docs and text_field.")
        console.say(f"Checked {docs:,} documents; SHA-256 {sha256}.")
