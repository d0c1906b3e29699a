"""Fixing the list of each remote source's files, which needs the network."""

import json
from dataclasses import dataclass

from tokenshard import hub
from tokenshard.documents import is_remote
from tokenshard.engine.steps import Build, Step
from tokenshard.engine.storage import Json
from tokenshard.sources import sidecar
from tokenshard.sources.blend import BlendSources
from tokenshard.sources.blend_file import Entry, Source
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.sample import SampleSources

DOCUMENTS = "documents"


def docs_entry(build: Build) -> Entry:
    """Return the setting `docs` as an entry of a blend file."""
    settings = build.settings
    source = Source(str(settings.docs), text_field=settings.text_field)
    return Entry.of_corpus(source, settings.revision, settings.docs_tokenizer is not None)


@dataclass(frozen=True)
class Listed:
    pins: str
    sidecar: Json | None = None
    """That of a corpus which is one file on the Hub."""


class ListSources(Step[Listed]):
    """It is named `documents`, `blends/<blend>` or `tokenizers/<variant>`."""

    rule = "list_sources"

    def __init__(self, build: Build, owner: str, *name: str) -> None:
        super().__init__(build, owner, *name)
        self._cache = build.get(SourceCache)
        if owner == DOCUMENTS:
            self._entries = [build.get(docs_entry)]
        elif owner == "blends":
            self._entries = build.get(BlendSources, *name).entries
        else:
            self._entries = build.get(SampleSources, *name).entries

    @property
    def if_needed(self) -> "list[ListSources]":
        return [self] if any(is_remote(entry.source.path) for entry in self._entries) else []

    def identity(self) -> object:
        return [(e.source.identity(), e.revision, e.token_shards) for e in self._entries]

    def outputs_intact(self, result: Listed) -> bool:
        return result.pins == self._cache.pins(self._entries)

    def run(self, threads: int) -> Listed:
        listings = [self._cache.files(entry) for entry in self._entries]
        pins, remote = self._cache.pins(self._entries), listings[0][0].listed.hub_file
        if self.name != DOCUMENTS or not remote or len(listings[0]) > 1:
            return Listed(pins)
        if not (file := remote.repo.file(sidecar.sidecar_name(remote.path))):
            return Listed(pins)
        try:
            content = json.loads(hub.read(file))
        except (ValueError, RecursionError):
            content = None
        return Listed(pins, sidecar.validated(content, file))
