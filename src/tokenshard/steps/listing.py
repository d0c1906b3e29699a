"""Pinning the list of each remote source's files, which needs the network."""

from dataclasses import dataclass

from tokenshard import console, hub
from tokenshard.documents import is_remote
from tokenshard.engine import storage
from tokenshard.engine.steps import Build, Step
from tokenshard.engine.storage import Json
from tokenshard.sources import sidecar
from tokenshard.sources.blend import BlendSources
from tokenshard.sources.blend_file import Entry, Source
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.items import item_entries
from tokenshard.sources.sample import SampleSources
from tokenshard.steps.fetching import FormerDownloads
from tokenshard.steps.former_choice import require_same_choice

DOCUMENTS, FORMER, ITEMS = "documents", "former", "items"


def docs_entry(build: Build) -> Entry:
    """Return the setting `docs` as an entry of a blend file."""
    settings = build.settings
    source = Source(
        str(settings.docs),
        text_field=settings.text_field,
        text_separator=settings.text_separator,
        include=settings.include or None,
    )
    return Entry.of_corpus(source, settings.revision, settings.docs_tokenizer is not None)


@dataclass(frozen=True)
class Listed:
    pins: str
    sidecar: Json | None = None
    """The corpus's sidecar, if the corpus is a single file on the Hub."""


class ListSources(Step[Listed]):
    """Lists the files of remote sources, and pins each list.

    The step is named `documents`, `items`, `blends/<blend>` or `tokenizers/<variant>`. Under the
    name `documents/former`, it only checks the files that version 1 fetched for the corpus.
    """

    rule = "list_sources"
    version = 2

    def __init__(self, build: Build, owner: str, *name: str) -> None:
        super().__init__(build, owner, *name)
        self._cache = build.get(SourceCache)
        if owner == DOCUMENTS:
            self._entries = [build.get(docs_entry)]
        elif owner == ITEMS:
            self._entries = item_entries(build.settings.decontaminate)
        elif owner == "blends":
            blend = build.get(BlendSources, *name)
            self._entries = [*blend.entries, *blend.curated.item_entries]
        else:
            self._entries = build.get(SampleSources, *name).entries

    @property
    def if_needed(self) -> "list[ListSources]":
        return [self] if any(is_remote(entry.source.path) for entry in self._entries) else []

    def identity(self) -> object:
        return [(e.source.uncurated.identity(), e.revision, e.token_shards) for e in self._entries]

    def outputs_intact(self, result: Listed) -> bool:
        return result.pins == self._cache.pins(self._entries)

    def run(self, threads: int) -> Listed:
        for entry in self._entries:
            try:
                self._check_former_choice(entry)
            except hub.UnreachableError:
                console.warn(
                    f"{entry.source.path}: the files that an earlier release chose could not be "
                    "compared with the Hub's. See docs/upgrading.md."
                )
        if self.name == f"{DOCUMENTS}/{FORMER}":
            return Listed(self._cache.pins(self._entries))
        listings = [self._cache.files(entry) for entry in self._entries]
        pins, remote = self._cache.pins(self._entries), listings[0][0].listed.hub_file
        if self.name != DOCUMENTS or not remote or len(listings[0]) > 1:
            return Listed(pins)
        if not (file := remote.repo.file(sidecar.sidecar_name(remote.path))):
            return Listed(pins)
        return Listed(pins, sidecar.read_remote(file))

    def _check_former_choice(self, entry: Entry) -> None:
        if not hub.is_hub_path(entry.source.path):
            return
        pin = self._cache.pin_path(entry)
        if pin.exists():
            # Version 1's listings start with a bracket. Later ones start with a checksum.
            if pin.read_bytes().startswith(b"["):
                require_same_choice(entry, [file.listed for file in self._cache.files(entry)], pin)
        elif self.name.startswith(DOCUMENTS):
            former = self.build.get(FormerDownloads, DOCUMENTS)
            if files := former.hub_files():
                require_same_choice(entry, files, former.record.parent)
                # Pin the list, so that it survives if the downloads are deleted.
                storage.save(pin, files, durable=True)
