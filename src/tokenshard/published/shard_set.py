"""A published dataset or blend, and how much of it the data folder holds and wants."""

from functools import cached_property
from pathlib import Path

from tokenshard import hub
from tokenshard.engine.steps import Build
from tokenshard.errors import InputError
from tokenshard.formats import DEFAULT_FORMAT, origins
from tokenshard.layout import folders
from tokenshard.recipes.corpus import DEFAULT_PUBLISHED_SHARDS
from tokenshard.sources.downloads import Download
from tokenshard.steps.remote import FetchManifest, content_id
from tokenshard.tokenizers import Options, transforms
from tokenshard.units import plural


class PublishedShardSet:
    def __init__(self, build: Build, *names: str) -> None:
        self.build, self.names = build, names
        self.remote = build.get(FetchManifest, "export")
        self.listed = self.remote.shard_set(*names)
        self._refuse_other_files()
        self.folder = build.root / self.listed.folder
        self.tokenizer_files = list(self.remote.tokenizer_files(self.listed))
        self.with_header = {*self.listed.sidecars, *self.listed.true_counts}
        if self.listed.format is DEFAULT_FORMAT:
            self.with_header.update(self.listed.parts)
        self.trainer_companions = {
            self.folder / phase / name
            for phase in self.listed.entry.weights
            for name in self.listed.format.companions
        }
        """Companion files hold absolute paths, so we write them for the shards that are here."""
        self._files = dict.fromkeys([*self.tokenizer_files, *self.listed.files])
        self.companion = transforms.companion(Path(self.tokenizer_files[0])).as_posix()
        self.own_files: dict[str, bytes] = {}
        """Files that we write, since parameter-golf names a transform only in its manifest."""
        if self.listed.transform and self.companion not in self.tokenizer_files:
            options = Options(text_transform=self.listed.transform)
            self.own_files[self.companion] = options.serialized()

    def _refuse_other_files(self) -> None:
        settings, listed = self.build.settings, self.listed
        other_format = settings.format not in (DEFAULT_FORMAT.name, listed.format.name)
        if other_format or (settings.val_bytes and not listed.true_counts):
            remedy = f"tokenizers.{self.names[0]}.model to published"
            raise InputError(
                f"Published shards come as they are, in {listed.format.title}'s format and "
                f"{'with' if listed.true_counts else 'without'} val_bytes.\n"
                + (
                    "Leave format and val_bytes at their defaults."
                    if listed.phases
                    else f"For the same ids, set shards_from to docs, and {remedy}."
                )
            )

    @cached_property
    def wanted(self) -> list[str]:
        """The files to download: the tokenizer, held-out data, and the first training shards."""
        listed, settings, train = self.listed, self.build.settings, self.listed.shards["train"]
        if settings.max_train_tokens is not None:
            count = self._shards_holding(settings.max_train_tokens)
        elif settings.train_shards is None:
            usual = len(train) if listed.phases else DEFAULT_PUBLISHED_SHARDS
            count = min(settings.max_train_shards or usual, len(train))
        else:
            count = len(train) if settings.train_shards == "all" else settings.train_shards
        if count > len(train):
            raise self._too_few(f"{plural(len(train), 'training shard')}, not {count:,}")
        held_out = listed.files_of([*listed.shards["val"], *listed.shards.get("test", ())])
        held_out += [*listed.sidecars, *listed.true_counts]
        return [*self.tokenizer_files, *held_out, *listed.files_of(listed.leading(count))]

    def begun(self) -> list[str]:
        """Return every file of the shards that a stopped run has left incomplete."""
        here = set(map(self.build.ledger.name, self.present()))
        parts = (part for part in self.listed.parts.values() if not here.issuperset(part))
        return [name for part in parts if here.intersection(part) for name in part]

    def _shards_holding(self, tokens: int) -> int:
        """Return how many whole training shards are needed to hold at least `tokens` tokens."""
        vocab_size = self.listed.entry.vocab_size
        train, count, held = self.listed.shards["train"], 0, 0
        while held < tokens:
            if count == len(train):
                raise self._too_few(f"{held:,} training tokens, not {tokens:,}")
            held += self.listed.format.tokens_in(self.remote.file(train[count]).size, vocab_size)
            count += 1
        return count

    def _too_few(self, amount: str) -> InputError:
        return InputError(
            f"{self.remote.origin}: {self.names[-1]} has only {amount}.\n"
            f"Ask for no more than that.{self.remote.newer()}"
        )

    def present(self) -> list[Path]:
        """Return the tokenizer files, shards and origins on disk, wherever they came from."""
        names = dict.fromkeys([*self.tokenizer_files, self.companion])
        tokenizer = [self.build.root / name for name in names]
        shards = [p for p in folders.trainer_files(self.folder) if p not in self.trainer_companions]
        return [*filter(Path.exists, tokenizer), *shards, *origins.files_under(self.folder)]

    def file(self, name: str) -> hub.RemoteFile | None:
        """Return the export's file that belongs at `name` in the data folder, or None."""
        return self.remote.find(name) if name in self._files else None

    def holds(self, name: str) -> bool:
        """Return whether the ledger shows `name` to be the export's file, without hashing it."""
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
        """The download plan of each of this shard set's files that the repository has."""
        hashes = self.listed.hashes
        return [
            Download(file, name, content_id(file), hashes.get(name), name in self.with_header)
            for name in self._files
            if (file := self.file(name))
        ]
