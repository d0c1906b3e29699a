"""The steps of `shards_from: published`: claim the folder, download each file, list the result."""

from functools import cached_property
from pathlib import Path

from tokenshard import console, hub
from tokenshard.errors import InputError
from tokenshard.files import sha256_file
from tokenshard.formats import read_shard
from tokenshard.formats.base import occurrences
from tokenshard.parallel import ordered_map
from tokenshard.pipeline import fetching, manifest
from tokenshard.pipeline.remote import content_id
from tokenshard.pipeline.steps import Build, Json, Step
from tokenshard.published.dataset import PublishedDataset


class _DatasetStep(Step):
    def __init__(self, build: Build, variant: str, *names: str) -> None:
        super().__init__(build, variant, *names)
        self.dataset = build.get(PublishedDataset, variant)

    def _has_the_published_manifest(self) -> bool:
        """As parameter-golf's script leaves it."""
        path = self.build.root / manifest.NAME
        return path.is_file() and sha256_file(path) == self.dataset.remote.result["sha256"]


class ClaimFolder(_DatasetStep):
    """Leaves nothing but this export's files where a trainer looks, or else changes nothing.

    A file that is the export's, by its hash, is adopted. One that we built is removed. Any other
    stops the run, so two exports never mix.
    """

    rule = "claim_folder"

    def identity(self) -> object:
        return self.dataset.remote.key

    def needs(self) -> list[Step]:
        return [self.dataset.remote]

    def stands(self, result: Json) -> bool:
        return not self._unknown() and not self._manifest_is_foreign()

    def run(self, threads: int) -> Json:
        ledger, unknown = self.build.ledger, self._unknown()
        adopted = ordered_map(self._adopt, unknown, threads)
        others = [path for path, ours in zip(unknown, adopted, strict=True) if not ours]
        foreign = [path for path in others if not ledger.replaceable(path)]
        if self._manifest_is_foreign():
            foreign.append(self.build.root / manifest.NAME)
        if foreign:
            origin = self.dataset.remote.origin
            raise ledger.refusal(foreign, f"What is there is not the export at {origin}.")
        for path in others:
            ledger.remove(path)
        if others:
            console.say(f"Removed {len(others):,} files built here, for the published ones.")
            manifest.refresh(self.build)
        return {}

    def _unknown(self) -> list[Path]:
        name = self.build.ledger.name
        return [path for path in self.dataset.present() if not self.dataset.holds(name(path))]

    def _manifest_is_foreign(self) -> bool:
        foreign = manifest.in_the_way(self.build, [self.build.root / manifest.NAME])
        return bool(foreign) and not self._has_the_published_manifest()

    def _adopt(self, path: Path) -> bool:
        name = self.build.ledger.name(path)
        file = self.dataset.file(name)
        if file is None or not path.is_file() or not (found := hub.sha256_if_same(file, path)):
            return False
        hub.require_hash(file, found, self.dataset.listed.hashes.get(name))
        if name in self.dataset.shards:
            self.dataset.header(name, path)
        self.build.ledger.note(path, content_id(file), "downloaded", found)
        return True


class Download(_DatasetStep):
    """One shard or tokenizer file, named by its variant and then its path in the data folder."""

    rule = "download"

    def __init__(self, build: Build, variant: str, *path: str) -> None:
        super().__init__(build, variant, *path)
        self.path = "/".join(path)
        self.file = self.dataset.remote.file(self.path)

    def identity(self) -> object:
        return content_id(self.file), self.dataset.listed.hashes.get(self.path)

    def needs(self) -> list[Step]:
        return [self.build.get(ClaimFolder, self.dataset.variant)]

    def stands(self, result: Json) -> bool:
        return self.dataset.holds(self.path)

    def run(self, threads: int) -> Json:
        def check(path: Path) -> None:
            if self.path in self.dataset.shards:
                self.dataset.header(self.path, path)

        path, wanted = self.build.root / self.path, self.dataset.listed.hashes.get(self.path)
        recipe = content_id(self.file)
        return {"sha256": fetching.download(self.build, self.file, path, recipe, wanted, check)}


class FinishDownload(_DatasetStep):
    """Lists in the manifest what the folder now holds, which may be more than was asked for."""

    rule = "finish_download"

    @cached_property
    def downloads(self) -> list[Download]:
        variant = self.dataset.variant
        return [self.build.get(Download, variant, *name.split("/")) for name in self.dataset.wanted]

    @property
    def _claim(self) -> ClaimFolder:
        return self.build.get(ClaimFolder, self.dataset.variant)

    def identity(self) -> object:
        return self.dataset.remote.key, len(self.dataset.wanted)

    def needs(self) -> list[Step]:
        return [self._claim, *self.downloads]

    def stands(self, result: Json) -> bool:
        held = set(map(self.build.ledger.name, self.dataset.present()))
        listed = {*result["datasets"][0]["files"], *result["tokenizers"][0]["files"]}
        return (
            held == listed >= set(self.dataset.wanted)
            and self._claim.stands({})
            and (manifest.lists(self.build, result) or self._has_the_published_manifest())
        )

    def run(self, threads: int) -> Json:
        dataset, published = self.dataset, self.dataset.remote.export.manifest
        hashes = self._hashes(dataset.tokenizer_files)
        tokenizer: Json = {"source_spec": {"name": dataset.listed.tokenizer["name"]}}
        tokenizer |= dataset.listed.tokenizer | {"sha256": next(iter(hashes.values()))}
        entry = self._dataset_entry(tokenizer["sha256"])
        own = {key: value for key, value in published.items() if key != "blends"}
        own |= {"tokenizers": [tokenizer | {"files": hashes}], "datasets": [entry]}
        dataset.folder.mkdir(parents=True, exist_ok=True)
        if self._has_the_published_manifest():  # It lists this dataset, and their script reads it.
            manifest.add_without_rewriting(self.build, own)
        else:
            manifest.add(self.build, own)
        stats = entry["stats"]
        console.say(
            f"{dataset.folder}: {stats['tokens_train']:,} training tokens in "
            f"{stats['files_train']:,} of the {len(dataset.listed.shards['train']):,} published "
            f"shards, and {stats['tokens_val']:,} for validation."
        )
        return own

    def _hashes(self, names: list[str]) -> dict[str, str]:
        entries = {name: self.build.ledger.entry(self.build.root / name) for name in names}
        if changed := [name for name, entry in entries.items() if entry is None]:
            raise InputError(
                f"{self.build.root / changed[0]}: it changed during the download.\n"
                "Run the same command again."
            )
        return {name: entry.sha256 for name, entry in entries.items() if entry}

    def _dataset_entry(self, tokenizer_sha256: str) -> Json:
        listed, remote = self.dataset.listed, self.dataset.remote
        held = [self.build.ledger.name(path) for path in self.dataset.present()]
        by_split = {split: self._stats(split, set(held)) for split in listed.shards}
        stats = {}
        for unit in ("docs", "files", "tokens"):
            stats[f"{unit}_total"] = sum(counts[unit] for counts in by_split.values())
            stats |= {f"{unit}_{split}": counts[unit] for split, counts in by_split.items()}
        meta = remote.export.manifest.get("docs_meta")
        docs_sha256 = meta.get("docs_sha256") if isinstance(meta, dict) else None
        return {
            "docs_sha256": docs_sha256,
            **listed.entry,
            "path": listed.folder,
            "stats": stats,
            "published": remote.source | {"stats": listed.entry["stats"]},
            "tokenizer_sha256": tokenizer_sha256,
            "files": self._hashes([n for n in held if n not in self.dataset.tokenizer_files]),
        }

    def _stats(self, split: str, held: set[str]) -> dict[str, int]:
        listed = self.dataset.listed
        names = [name for name in listed.shards[split] if name in held]
        shards = [self.build.root / name for name in names]
        tokens = sum(self.dataset.header(n, p).tokens for n, p in zip(names, shards, strict=True))
        docs, promised = (listed.entry["stats"].get(f"{u}_{split}") for u in ("docs", "tokens"))
        whole = names == listed.shards[split]
        if whole and promised not in (None, tokens):
            console.warn(
                f"{self.dataset.remote.origin}: tokens_{split} is {promised}, "
                f"but the shards hold {tokens}."
            )
        if not whole or not isinstance(docs, int):
            docs = sum(
                occurrences(read_shard(shard), listed.entry.get("bos_id")) for shard in shards
            )
        return {"docs": docs, "files": len(names), "tokens": tokens}
