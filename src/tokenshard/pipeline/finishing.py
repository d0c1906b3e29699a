"""The last step of a dataset: entering it in the manifest."""

from functools import cached_property
from itertools import pairwise
from pathlib import Path

from tokenshard import console
from tokenshard.files import read_json
from tokenshard.pipeline import folders, manifest, sidecar
from tokenshard.pipeline.corpus import SPLITS
from tokenshard.pipeline.encoding import DatasetStep
from tokenshard.pipeline.sharding import Count, Shard
from tokenshard.pipeline.steps import Json, Step
from tokenshard.pipeline.val_bytes import ValBytes, byte_counts
from tokenshard.shards.encoding import warn_of_dropped_bytes
from tokenshard.units import plural


class Finish(DatasetStep):
    """Its result is a manifest that lists this dataset alone."""

    rule = "finish"

    @property
    def _count(self) -> Count:
        return self.build.get(Count, self.name)

    @cached_property
    def shards(self) -> list[Shard]:
        return [self.build.get(Shard, self.name, shard) for shard in self._count.shard_recipes]

    @property
    def _writers(self) -> list[Step]:
        wanted = self.build.settings.val_bytes
        return [*self.shards, *([self.build.get(ValBytes, self.name)] if wanted else [])]

    def identity(self) -> object:
        described = self.dataset.tokenizer.result, self._corpus_keys(), self._settings()
        return (
            self._count.key,
            described,
            list(self._count.bytes_recipes(self._count.result).values()),
        )

    def needs(self) -> list[Step]:
        return [self._count, *self._writers]

    def stands(self, result: Json) -> bool:
        if self.build.settings.format == "megatron":
            path = self.dataset.folder / folders.BLEND_FILE
            if not path.exists() or read_json(path) != self._blend_file():
                return False
        return all(step.stands({}) for step in self._writers) and manifest.lists(self.build, result)

    def run(self, threads: int) -> Json:
        dataset = self.dataset
        if self.build.settings.format == "megatron":
            path = dataset.folder / folders.BLEND_FILE
            self.build.ledger.install_json(self._blend_file(), path, self._count.key)
        entry = self._dataset_entry()
        own = self._corpus_keys() | {"tokenizers": [dataset.tokenizer.result], "datasets": [entry]}
        dataset.folder.mkdir(parents=True, exist_ok=True)
        manifest.add(self.build, own)
        dataset.spool.remove_predecessors()
        dataset.spool.release_all()
        stats = entry["stats"]
        warn_of_dropped_bytes(entry["dropped_bytes"], dataset.folder)
        console.say(
            f"{dataset.folder}: {stats['tokens_train']:,} training tokens in "
            f"{plural(stats['files_train'], 'shard')}, and {stats['tokens_val']:,} for validation."
        )
        return own

    def _blend_file(self) -> object:
        def weighted(split: str) -> list[tuple[float, Path]]:
            layout = self._count.result[split]
            return [
                ((stop - start) / layout["tokens"], self.dataset.stem(f"{split}_{number:06d}"))
                for number, (start, stop) in enumerate(pairwise(layout["shard_bounds"]))
            ]

        weights = {"train": weighted("train"), "valid": weighted("val")}
        return self.dataset.format.companion_files(weights)[folders.BLEND_FILE]

    def _settings(self) -> Json:
        keys = {"format", "shard_size", "text_field", "train_shards", "max_train_tokens"}
        own = self.build.settings.model_dump(include=keys)
        return own | {"num_val_docs": self.dataset.corpus.num_val_docs}

    def _corpus_keys(self) -> Json:
        settings, corpus = self.build.settings, self.dataset.corpus
        verified, published = corpus.verify.result, settings.docs is None
        described, name = verified["sidecar"], corpus.paths[0].name
        meta = {
            "remote_repo_id": settings.repo_id if published else None,
            "remote_root": settings.remote_root if published else None,
            "num_docs": verified["docs"],
            "docs_sha256": verified["sha256"],
            "source_manifest": None if described is None else sidecar.sidecar_name(name),
            **({} if described is None else {"source_sidecar": described}),
            "commit": corpus.fetch and corpus.fetch.result["commit"],
            "files": [
                {
                    "name": path.name,
                    "sha256": found.sha256,
                    "docs": found.docs,
                    "skipped": found.skipped,
                }
                for path, found in zip(corpus.paths, corpus.surveys, strict=True)
            ],
            "docs_skipped": sum(len(found.skipped) for found in corpus.surveys),
            "surrogates_replaced": sum(found.surrogates for found in corpus.surveys),
        }
        if corpus.decoder:
            meta["docs_tokenizer_sha256"] = corpus.decoder.result["sha256"]
        return {
            "version": settings.corpus.removeprefix(settings.prefix) or settings.corpus,
            "num_docs": verified["docs"],
            "num_val_docs": corpus.num_val_docs,
            "shuffle_seed": (described or {}).get("shuffle_seed"),
            "shard_size": settings.shard_size,
            "append_eos": settings.format == "megatron",
            "docs_jsonl": name if len(corpus.paths) == 1 else None,
            "docs_meta": meta,
        }

    def _dataset_entry(self) -> Json:
        dataset, layouts, tokenizer = (
            self.dataset,
            self._count.result,
            self.dataset.tokenizer.result,
        )
        name = self.build.ledger.name
        counts = {
            "docs": {split: layouts[split]["docs"] for split in SPLITS},
            "files": {split: len(layouts[split]["shard_bounds"]) - 1 for split in SPLITS},
            "tokens": {split: layouts[split]["tokens"] for split in SPLITS},
        }
        shared = ("vocab_size", "bos_id", "eos_id", "recommended_bigram_vocab_size")
        return {
            "name": dataset.name,
            "tokenizer_name": tokenizer["name"],
            "tokenizer_kind": tokenizer["kind"],
            "path": name(dataset.folder),
            "train_glob": f"{name(dataset.stem('train'))}_*.bin",
            "val_glob": f"{name(dataset.stem('val'))}_*.bin",
            **{key: tokenizer[key] for key in shared},
            "stats": {
                f"{unit}_{split}": count
                for unit, by_split in counts.items()
                for split, count in {"total": sum(by_split.values()), **by_split}.items()
            },
            "settings": self._settings(),
            "docs_sha256": dataset.corpus.verify.result["sha256"],
            "tokenizer_sha256": tokenizer["sha256"],
            "dropped_bytes": sum(layouts[split]["dropped_bytes"] for split in SPLITS),
            "validation_bytes": self._validation_bytes(),
            "files": {
                name: sha256 for step in self._writers for name, sha256 in step.result.items()
            },
        }

    def _validation_bytes(self) -> Json:
        dataset = self.dataset
        stems = [shard.stem for shard in self.shards if folders.is_validation(shard.shard)]
        return byte_counts(self.build, dataset.tokenizer.load(), stems, dataset.corpus.split("val"))
