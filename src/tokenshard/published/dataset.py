"""A published dataset, and how much of it the data folder holds and wants."""

from functools import cached_property
from pathlib import Path

from tokenshard import console, hub
from tokenshard.engine.steps import Build
from tokenshard.errors import InputError
from tokenshard.formats import DEFAULT_FORMAT
from tokenshard.formats.llmc import HEADER_BYTES
from tokenshard.ids import id_dtype
from tokenshard.layout import folders
from tokenshard.sources.downloads import Download
from tokenshard.steps.dataset import DEFAULT_PUBLISHED_SHARDS
from tokenshard.steps.remote import FetchManifest, content_id
from tokenshard.tokenizers import transforms


class PublishedDataset:
    def __init__(self, build: Build, variant: str) -> None:
        self.build, self.variant = build, variant
        if build.settings.format != DEFAULT_FORMAT.name or build.settings.val_bytes:
            raise InputError(
                "Published shards come as they are, in llm.c's format and without val_bytes.\n"
                f"For the same ids, set shards_from to docs, and tokenizers.{variant}.model to "
                "published."
            )
        self.remote = build.get(FetchManifest, "export")
        self.listed = self.remote.dataset(variant)
        self.folder = build.root / self.listed.folder
        self.tokenizer_files = list(self.remote.tokenizer_files(self.listed))
        self.shards = {*self.listed.shards["val"], *self.listed.shards["train"]}
        self.shards.update(self.listed.sidecars)
        self.companion = transforms.companion(Path(self.tokenizer_files[0])).as_posix()
        self.own_files: dict[str, bytes] = {}
        """What we write ourselves: parameter-golf names a transform in the manifest alone."""
        if self.listed.transform and self.companion not in self.tokenizer_files:
            self.own_files[self.companion] = transforms.content(self.listed.transform)
        self._warn_of_unused_settings()

    def _warn_of_unused_settings(self) -> None:
        if self.build.in_job:
            return
        keys = {"shard_size", "num_val_docs"}
        published = self.remote.export.manifest | (self.listed.entry.get("settings") or {})
        asked = self.build.settings.model_dump(include=keys, exclude_defaults=True)
        for key, value in asked.items():
            if published.get(key, value) != value:
                console.warn(
                    f"{key} is {value:,}, but published shards come as they are, with "
                    f"{published[key]}. To cut them anew, set shards_from to docs."
                )

    @cached_property
    def wanted(self) -> list[str]:
        """The tokenizer, all of validation, and the leading training shards."""
        val, train = self.listed.shards["val"], self.listed.shards["train"]
        settings = self.build.settings
        if settings.max_train_tokens is not None:
            count = self._shards_holding(settings.max_train_tokens)
        elif settings.train_shards is None:
            count = min(settings.max_train_shards or DEFAULT_PUBLISHED_SHARDS, len(train))
        else:
            count = len(train) if settings.train_shards == "all" else settings.train_shards
        if count > len(train):
            raise self._too_few(f"{len(train):,} training shards, not {count:,}")
        return [*self.tokenizer_files, *val, *self.listed.sidecars, *train[:count]]

    def _shards_holding(self, tokens: int) -> int:
        """A published shard is never cut."""
        width = id_dtype(self.listed.entry.get("vocab_size") or 0).itemsize
        train, count, held = self.listed.shards["train"], 0, 0
        while held < tokens:
            if count == len(train):
                raise self._too_few(f"{held:,} training tokens, not {tokens:,}")
            held += (self.remote.file(train[count]).size - HEADER_BYTES) // width
            count += 1
        return count

    def _too_few(self, amount: str) -> InputError:
        return InputError(
            f"{self.remote.origin}: {self.variant} has only {amount}.\n"
            f"Ask for no more than that.{self.remote.newer()}"
        )

    def present(self) -> list[Path]:
        """Every file that a trainer would use now, wherever it came from."""
        names = dict.fromkeys([*self.tokenizer_files, self.companion])
        tokenizer = [self.build.root / name for name in names]
        return [*filter(Path.exists, tokenizer), *folders.trainer_files(self.folder)]

    def file(self, name: str) -> hub.RemoteFile | None:
        """What belongs at `name`, if anything does."""
        belongs = name in self.shards or name in self.listed.hashes or name in self.tokenizer_files
        return self.remote.find(name) if belongs else None

    def holds(self, name: str) -> bool:
        """Whether the ledger says that this is the export's file. Reads none of it."""
        ledger, path, file = self.build.ledger, self.build.root / name, self.file(name)
        record = ledger.written(path)
        if name in self.own_files:
            return ledger.untouched(path) and path.read_bytes() == self.own_files[name]
        if file is None or record is None or not ledger.untouched(path):
            return False
        hub_agrees = record.sha256 == file.sha256 or record.build_key == content_id(file)
        return hub_agrees and self.listed.hashes.get(name) in (None, record.sha256)

    @cached_property
    def downloads(self) -> list[Download]:
        """The plan of each file that the repository has."""
        shards = self.listed.shards
        return [
            Download(
                file, name, content_id(file), self.listed.hashes.get(name), name in self.shards
            )
            for name in [
                *self.tokenizer_files,
                *shards["val"],
                *self.listed.sidecars,
                *shards["train"],
            ]
            if (file := self.file(name))
        ]
