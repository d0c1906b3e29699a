"""Pinning the list of each remote source's files, which needs the network."""

from dataclasses import dataclass, field
from posixpath import commonpath, dirname

from tokenshard.config.settings import Settings
from tokenshard.documents.locations import DocumentFile, is_remote
from tokenshard.engine.steps import Build, Step
from tokenshard.engine.storage import Json
from tokenshard.recipes.blend import blend_recipe
from tokenshard.recipes.corpus import corpus_entry, corpus_recipe
from tokenshard.recipes.recipe import Recipe
from tokenshard.recipes.sample import train_on_recipe
from tokenshard.sources import sidecar
from tokenshard.sources.cache import SourceCache

DOCUMENTS = "documents"


@dataclass(frozen=True)
class Listed:
    pins: list[str | None]
    sidecars: dict[str, Json] = field(default_factory=dict)
    """The sidecars of a corpus on the Hub, by the names of their files."""


class ListSources(Step[Listed]):
    """Lists the files of a recipe's remote sources, and pins each list.

    The step is named `documents`, `blends/<blend>` or `tokenizers/<variant>`.
    """

    rule = "list_sources"

    def __init__(self, build: Build, owner: str, *name: str) -> None:
        super().__init__(build, owner, *name)
        self._cache, entries = (
            build.get(SourceCache),
            _recipe(build.settings, owner, *name).all_entries,
        )
        self._entries = [entry for entry in entries if is_remote(entry.source.location.path)]

    @property
    def if_needed(self) -> "list[ListSources]":
        return [self] if self._entries else []

    def identity(self) -> object:
        return [(entry.source.location, entry.source.reading) for entry in self._entries]

    def outputs_intact(self, result: Listed) -> bool:
        return result.pins == list(map(self._cache.state, self._entries))

    def run(self, threads: int) -> Listed:
        for entry in self._entries:
            self._cache.listed(entry)
        pins = list(map(self._cache.state, self._entries))
        if self.name != DOCUMENTS or not is_remote(self.build.settings.docs or ""):
            return Listed(pins)
        return Listed(pins, _sidecars(self._cache.listed(corpus_entry(self.build.settings))))


def _recipe(settings: Settings, owner: str, *name: str) -> Recipe:
    if owner == DOCUMENTS:
        return corpus_recipe(settings, corpus_entry(settings))
    return (blend_recipe if owner == "blends" else train_on_recipe)(settings, *name)


def _sidecars(files: list[DocumentFile]) -> dict[str, Json]:
    if not (first := files[0].hub_file):
        return {}
    names = {sidecar.sidecar_name(file.name): file.name for file in files}
    if len(files) == 1:
        beside = list(filter(None, map(first.repo.file, names)))
    else:
        beside = first.repo.files(commonpath([dirname(name) for name in names]))
    return {names[file.path]: sidecar.read_remote(file) for file in beside if file.path in names}
