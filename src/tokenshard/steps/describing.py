"""The entries that datasets and blends have in the manifest, made from a layout's summary."""

from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tokenshard.config.blend import BlendSettings
from tokenshard.config.settings import Settings
from tokenshard.config.source import SourceSettings
from tokenshard.engine.storage import Json
from tokenshard.files import combined_sha256, fingerprint
from tokenshard.formats import ShardFormat
from tokenshard.layout import folders
from tokenshard.manifest.corpus import CorpusKeys, DocumentsMeta, FileListing, ReadFile
from tokenshard.manifest.model import (
    BlendEntry,
    BlendSource,
    DatasetEntry,
    EntrySettings,
    ListedShardSet,
    Stats,
    Stream,
    TokenizerEntry,
)
from tokenshard.recipes.recipe import Recipe
from tokenshard.recipes.source import Entry
from tokenshard.sources import sidecar
from tokenshard.sources.cache import SourceCache
from tokenshard.sources.files import SourceFile, describe_files
from tokenshard.steps.corpus import Corpus
from tokenshard.units import plural


class Folder(NamedTuple):
    path: str
    format: ShardFormat
    tokenizer: Json
    added: dict[str, bool]

    def glob(self, split: str, prefix: str = "", phase: str = "") -> str:
        return str(PurePosixPath(self.path, phase, self.format.glob(split, prefix)))

    def head(self) -> Json:
        tokenizer = self.tokenizer
        return {
            "name": PurePosixPath(self.path).name,
            "path": self.path,
            **{f"tokenizer_{key}": tokenizer[key] for key in ("name", "kind", "sha256")},
            **{key: tokenizer[key] for key in ("vocab_size", "bos_id", "eos_id")},
        }


class Described(NamedTuple):
    listed: ListedShardSet
    sentence: str


def dataset_settings(settings: Settings) -> Json:
    always = {"format", "shard_size", "text_field", "train_shards", "max_train_tokens"}
    optional = {*SourceSettings.model_fields, "max_train_shards"}
    listed = settings.model_dump(mode="json", include=optional, exclude_defaults=True)
    return listed | settings.model_dump(mode="json", include=always) | settings.curation()


def dataset(
    corpus: Corpus, folder: Folder, has_sidecars: bool, summary: Json, contents: Json
) -> Described:
    settings, order = corpus.build.settings, corpus.recipe.order
    tokenizer = TokenizerEntry(**folder.tokenizer)
    val, [train], prefix = summary["val"], summary["phases"], settings.prefix
    meta = corpus_meta(corpus, set(summary["read"]))
    held = {file.key: file for file in _files_read(corpus.cache, corpus.recipe.entries, summary)}
    if apart := [corpus.cache.get(f) for f in held.values() if f not in set(corpus.files)]:
        files = describe_files([(s.file.path.name, s) for s in apart])["files"]
        meta.val_files = [ReadFile(**file) for file in files]
    shuffled = {"shuffle": order.shuffle, "seed": order.seed} if order.shuffle != "none" else {}
    counts = {
        f"{name}_{split}": sum(part[unit] for part in parts)
        for name, unit in (("docs", "docs"), ("files", "shards"), ("tokens", "tokens"))
        for split, parts in (("total", (val, train)), ("val", (val,)), ("train", (train,)))
    }
    stated = dataset_settings(settings) | {"num_val_docs": val["docs"]} | folder.added | shuffled
    entry = DatasetEntry(
        **folder.head(),
        train_glob=folder.glob("train", prefix),
        val_glob=folder.glob("val", prefix),
        recommended_bigram_vocab_size=tokenizer.recommended_bigram_vocab_size,
        stats=Stats(**counts),
        settings=EntrySettings.model_validate(stated),
        docs_sha256=meta.docs_sha256,
        dropped_bytes=summary["dropped_bytes"],
        **contents,
    )
    if has_sidecars:
        entry.val_bytes_glob = folder.glob(folders.SIDECARS, prefix)
    keys = CorpusKeys(
        version=settings.corpus.removeprefix(prefix) or settings.corpus,
        num_docs=meta.num_docs,
        num_val_docs=val["docs"],
        shuffle_seed=(corpus.sidecar or {}).get("shuffle_seed"),
        shard_size=settings.shard_size,
        append_eos=entry.delimiters.end is not None,
        docs_jsonl=corpus.files[0].path.name if len(corpus.files) == 1 else None,
        docs_meta=meta,
    )
    kept_order = order.shuffle == "none" and settings.shuffle is None and not corpus.is_export
    return Described(
        ListedShardSet(entry=entry, tokenizer=tokenizer, corpus=keys),
        f"{train['tokens']:,} training tokens in {plural(train['shards'], 'shard')}, "
        f"and {val['tokens']:,} for validation"
        + ". The documents keep their order; `shuffle` changes it"
        * kept_order,
    )


def corpus_meta(corpus: Corpus, read: Collection[str]) -> DocumentsMeta:
    """Describe the corpus, given the keys of the files that were read if it is fetched lazily."""
    settings, described, files = corpus.build.settings, corpus.sidecar, corpus.files
    corpus.cache.require(used := [f for f in files if f.key in read or not corpus.is_lazy])
    scans, published = list(map(corpus.cache.get, used)), settings.docs is None
    whole = len(scans) == len(files)
    meta = DocumentsMeta(
        remote_repo_id=settings.repo_id if published else None,
        remote_root=settings.remote_root if published else None,
        num_docs=sum(scanned.scan.docs for scanned in scans) if whole else None,
        docs_sha256=combined_sha256([each.scan.sha256 for each in scans]) if whole else None,
        source_manifest=None if described is None else sidecar.sidecar_name(files[0].path.name),
        commit=corpus.commit,
        **describe_files([(scanned.file.path.name, scanned) for scanned in scans]),
    )
    if described is not None:
        meta.source_sidecar = described
    if corpus.is_lazy:
        listed = [(file.listed.name, file.listed.version) for file in files]
        meta.listing = FileListing(files=len(listed), fingerprint=fingerprint(listed))
    if corpus.decoder:
        meta.docs_tokenizer_sha256 = str(corpus.decoder.reading_identity[0])
    return meta


def blend_settings(settings: BlendSettings) -> Json:
    listed = settings.model_dump(include={"format", "val_docs", "max_epochs", "seed"})
    return listed | {"shuffle": settings.shuffle or "window"} | settings.curation()


def blend(
    cache: SourceCache,
    recipe: Recipe,
    settings: BlendSettings,
    folder: Folder,
    summary: Json,
    contents: Json,
) -> Described:
    phases = [
        Stream(
            **counts,
            glob=folder.glob("train", phase=phase.name),
            blend_file=Path(phase.file).name,
            notes=phase.notes,
        )
        for phase, counts in zip(recipe.phases, summary["phases"], strict=True)
    ]
    stated = {"shard_size": recipe.cutter.shard_size} | blend_settings(settings) | folder.added
    entry = BlendEntry(
        **folder.head(),
        settings=EntrySettings.model_validate(stated),
        val=Stream(glob=folder.glob("val"), **summary["val"]),
        test=Stream(glob=folder.glob("test"), **summary["test"]),
        phases=phases,
        sources=[_source(cache, each, summary) for each in recipe.entries],
        **contents,
    )
    trained = ", ".join(f"{phase.tokens:,} tokens in {phase.name}" for phase in phases)
    listed = ListedShardSet(entry=entry, tokenizer=TokenizerEntry(**folder.tokenizer))
    return Described(listed, f"{trained}, and {entry.val.tokens:,} for validation")


def _files_read(cache: SourceCache, entries: Sequence[Entry], summary: Json) -> list[SourceFile]:
    """Return the files of these sources, or of their validation splits, that the layout read."""
    views = (each for entry in entries for each in (entry, entry.changed(splits=("validation",))))
    read = set(summary["read"])
    files = {file.key: file for each in views for file in cache.files(each) if file.key in read}
    cache.require(files.values())
    return list(files.values())


def _source(cache: SourceCache, entry: Entry, summary: Json) -> BlendSource:
    files, where = cache.files(entry), entry.source.location
    used = sorted(_files_read(cache, [entry], summary), key=lambda file: file.listed.name)
    first = files[0].listed
    stated: Json = {"subset": None, "split": None, "text_field": "text", **entry.settings}
    return BlendSource(
        name=entry.name,
        path=Path(where.path).name if first.local else where.path,
        **stated,
        commit=first.hub_file.repo.commit if first.hub_file else None,
        files_listed=len(files),
        **describe_files([(file.listed.name, cache.get(file)) for file in used]),
    )
