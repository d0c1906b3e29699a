"""The base class of steps that produce a tokenizer, and the steps that copy an existing one."""

import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

from tokenshard import console, hub, tokenizers
from tokenshard.config.transforms import IDENTITY, transform_name
from tokenshard.config.variants import Variant
from tokenshard.engine.copies import KeptCopy
from tokenshard.engine.steps import Build, Pending, Step
from tokenshard.engine.storage import Json
from tokenshard.engine.tasks import Task, Work
from tokenshard.errors import InputError
from tokenshard.files import fingerprint, partial_folder, sha256_file, write_bytes
from tokenshard.formats import Delimiters, VocabularyFacts
from tokenshard.layout.spool import Spool
from tokenshard.manifest import writing
from tokenshard.shards import boundaries
from tokenshard.sources.chunks import SavedTokenizer
from tokenshard.tokenizers import Options, Tokenizer, folders, saving, transforms

ENCODING_VERSION = 1
"""Increase this whenever a change to the code could make a model give different ids."""
_SLOW_KERNEL, _SLOW_LIBRARY = 10e6, 1e6
"""The bytes of text that one thread of a slow node encodes in a second."""
_ON_THE_HUB = {"gpt2": "hf://openai-community/gpt2"}


def is_named(model: str) -> bool:
    """Return whether the model is on the Hub or built in, rather than a local file."""
    return hub.is_hub_path(model) or model in tokenizers.NAMES


def model_identity(model: str) -> str:
    """Return a local model's content hash, or the name of any other, which is fetched once."""
    return model if is_named(model) else tokenizers.content_hash(model)


class TokenizerStep(Step[Json]):
    """Makes a variant's files, and plans the tasks that put them under tokenizers/.

    Its result is the manifest's entry for them.
    """

    @property
    def variant(self) -> Variant:
        return self.build.variant(self.name)

    @property
    def vocabulary(self) -> VocabularyFacts:
        ids = (self.result[key] for key in ("vocab_size", "bos_id", "eos_id"))
        return VocabularyFacts(*ids)._replace(name=self._name_for_trainers)

    def require(self, delimiters: Delimiters) -> None:
        """Raise if shards cannot have these delimiters until a setting chooses a token."""
        prefix = f"tokenizers.{self.name}."
        boundaries.require(delimiters, self.name, f"Name one as {prefix}delimiter.")
        boundaries.require_chosen_end(delimiters, self.result.get("declared_end_token"), prefix)

    @property
    def _name_for_trainers(self) -> str:
        """The tokenizer's Hub id if that alone loads it as it is used here, or else its folder."""
        settings = self.variant.settings
        model = _ON_THE_HUB.get(str(settings.model), str(settings.model))
        changed = (settings.end_token, settings.delimiter, self.transform) != (None, None, None)
        if hub.is_hub_path(model) and not changed:
            where = hub.parse(model, repo_type="model")
            if (where.repo_type, where.revision) == ("model", "main") and where.path in (
                "",
                "tokenizer.json",
            ):
                return where.repo_id
        return self.build.ledger.name(self.folder)

    @cached_property
    def content(self) -> str:
        """A hash of what determines the tokenizer's ids. How it was obtained has no effect."""
        model = self.result["sha256"], self.vocabulary[:3], *filter(None, [self.transform])
        return fingerprint(ENCODING_VERSION, *model)

    @property
    def chat_settings(self) -> Json:
        """What a chat's rendering depends on: the config's template, and the model's own files."""
        own = None
        with suppress(Pending):  # A preview reads the model where it lies.
            files = ((Path(name).name, sha256) for name, sha256 in self.result["files"].items())
            own = {name: sha256 for name, sha256 in files if name in folders.SETTINGS}
        return {"template": self.variant.settings.template(), "model_files": own}

    @property
    def transform(self) -> str | None:
        """The name of its text transform, whether the config or the model's own files gave it."""
        return transform_name(self.result.get("text_transform"))

    @property
    def reading_identity(self) -> list[object]:
        """Everything that determines how this tokenizer decodes token shards into documents."""
        return [self.result["sha256"], self.result["bos_id"], *filter(None, [self.transform])]

    @cached_property
    def tasks(self) -> list[Task]:
        """One task for each of the tokenizer's files. The model's is listed first but runs last."""
        ledger, model = self.build.ledger, writing.model_name(self.result)

        def task(name: str, *after: Work) -> Task:
            return Task.of_files(ledger, KeptCopy.rule, [ledger.root / name], [self, *after])

        others = [task(name) for name in self.result["files"] if name != model]
        return [task(model, *others), *others]

    @property
    def model(self) -> Task:
        return self.tasks[0]

    @cached_property
    def saved(self) -> SavedTokenizer:
        model = self.model.outputs[0]
        return SavedTokenizer(model, {"text_transform": self.transform or IDENTITY})

    @property
    def folder(self) -> Path:
        return self.build.root / "tokenizers" / self.name

    def files_for_libraries(self) -> list[Path]:
        """Return the files that `SaveTokenizer` writes, where they exist."""
        names = [folders.CONFIG, folders.CHAT_TEMPLATE, *folders.TIKTOKEN_FILES]
        if self.variant.settings.kind == "sentencepiece":
            names.append("tokenizer.json")
        if self.variant.stem:
            names += ["tokenizer.model", transforms.companion(Path("tokenizer.model")).name]
        return [self.folder / name for name in names if (self.folder / name).is_file()]

    def former_template(self, wanted: Collection[str]) -> Path | None:
        """Return a chat template that an earlier config put in the folder, unless it is wanted."""
        path, ledger = self.folder / folders.CHAT_TEMPLATE, self.build.ledger
        return path if ledger.name(path) not in wanted and ledger.current(path) else None

    def spool(self, owner: str, added: dict[str, bool]) -> Spool:
        folder = self.build.private / "spool" / owner / fingerprint(self.content, added)
        rate = _SLOW_KERNEL if self.result["encoder"] == "kernel" else _SLOW_LIBRARY
        return Spool(folder, self.vocabulary.size, self.saved, rate)

    def present_files(self) -> list[Path]:
        folder, stem = self.build.root / "tokenizers", self.variant.stem
        if stem is None:
            return sorted(path for path in (folder / self.name).glob("[!.]*") if path.is_file())
        paths = [folder / f"{stem}{suffix}" for suffix in (".model", ".vocab", ".json")]
        return [path for path in [*paths, *map(transforms.companion, paths)] if path.exists()]

    def guard(self) -> None:
        """Raise, before any job, if this step would replace a file that it must not."""
        self.variant.settings.template()
        others = self.build.get(_guarded_tokenizers)
        for other in others - {self}:
            self._refuse_to_follow(other)
            other._refuse_to_follow(self)
        others.add(self)

    def _refuse_to_follow(self, other: "TokenizerStep") -> None:
        """Raise if this step reads a local model that `other` may replace in the same run.

        A local model is hashed before any job starts, so no job may change it.
        """
        settings = self.variant.settings
        if given := settings.model or settings.extend:
            read = Path(given).expanduser().resolve()
            theirs = any(file.resolve().is_relative_to(read) for file in other.present_files())
            if theirs and not other.done:
                raise InputError(
                    f"{given}: {self.name} reads this, and this run may replace it.\n"
                    f"Build {other.name} first, in a run of its own."
                )

    def outputs_intact(self, result: Json) -> bool:
        """Compare the files by content, since they are small and training again may take hours."""
        copies = (KeptCopy(*file) for file in result["files"].items())
        companion = transforms.companion(Path(writing.model_name(result)))
        stray = str(companion) not in result["files"] and (self.build.root / companion).exists()
        return not stray and all(copy.is_available(self.build.ledger) for copy in copies)

    def keep(self, files: list[Path], provenance: Json) -> Json:
        """Store a finished tokenizer's files, remove outdated ones, and return its manifest entry.

        The model must be the first of `files`.
        """
        variant, ledger, folder = self.variant, self.build.ledger, self.build.root / "tokenizers"
        given = variant.settings.model or self.name
        with folders.blaming(given, files[0]):
            tokenizer = tokenizers.load(files[0])
        self._check(tokenizer)
        saving.declare_chosen_tokens(tokenizer, files[0])
        if declared := boundaries.other_end_token(tokenizer, files[0]):
            provenance = provenance | {"declared_end_token": declared}
        if variant.stem:  # It has no folder of its own for these.
            files = [file for file in files if file.name not in folders.SETTINGS]
        paths = [folder / variant.file_name(file) for file in files]
        hashes = {ledger.name(p): sha256_file(f) for f, p in zip(files, paths, strict=True)}
        writing.take_over(self.build, [*paths, *self.present_files()])
        for path in paths:  # Refuse before any file has changed.
            if not ledger.replaceable(path) and sha256_file(path) != hashes[ledger.name(path)]:
                raise ledger.refusal([path])
        companion = transforms.companion(paths[0])
        if companion not in paths and not ledger.replaceable(companion):
            advice = f"To keep it, set tokenizers.{self.name}.text_transform."
            raise ledger.refusal([companion], advice)
        self._spare_others(hashes)
        for old in {*self.present_files(), companion, *self.files_for_libraries()}:
            if old not in paths and ledger.replaceable(old):
                ledger.remove(old)
        for file, path in zip(files, paths, strict=True):
            copy = KeptCopy(ledger.name(path), hashes[ledger.name(path)])
            copy.keep(ledger, file)
            if not ledger.adopt(path, copy.sha256, copy.sha256):
                ledger.remove(path)
        writing.refresh(self.build)
        return writing.tokenizer_entry(variant, tokenizer, hashes) | provenance

    def _spare_others(self, hashes: dict[str, str]) -> None:
        """Raise if these files would replace the model of shards that the config does not build.

        A trainer pairs shards with a model by its path alone, or by its name in the manifest.
        """
        root, settings = self.build.root, self.build.settings
        own = [f"blends/{name}" for name, b in settings.blends.items() if b.tokenizer == self.name]
        for folder in writing.made_with(self.build, self.variant.tokenizer_name, hashes):
            if folder not in [f"datasets/{settings.corpus}_{self.name}", *own]:
                raise InputError(
                    f"{root / next(iter(hashes))}: {self.name} would replace the model of "
                    f"{root / folder}.\nDelete that folder, or set another data_dir. "
                    "If two variants name this file, give each a model_prefix of its own."
                )

    def _check(self, tokenizer: Tokenizer) -> None:
        settings = self.variant.settings
        if self.variant.stem and not tokenizer.kind.startswith(str(settings.kind)):
            raise InputError(
                f"tokenizers.{self.name}: {settings.model} is not a {settings.kind} model.\n"
                "Give the variant a name of your own."
            )
        is_given = settings.model not in (None, "published")
        if is_given and settings.vocab_size not in (None, tokenizer.vocab_size):
            raise InputError(
                f"tokenizers.{self.name}: {settings.model} has {tokenizer.vocab_size:,} tokens, "
                f"not {settings.vocab_size:,}.\nCorrect vocab_size, or the variant's name."
            )
        if tokenizer.library_reason:
            console.say(f"{self.name} is encoded slowly, by a library: {tokenizer.library_reason}.")


def _guarded_tokenizers(build: Build) -> set[TokenizerStep]:
    """Return an empty set, which `Build.get` caches to track the steps guarded in this run."""
    return set()


class FetchTokenizer(TokenizerStep):
    """Copies a ready-made model into the data folder, so that later jobs need no network."""

    rule = "fetch_tokenizer"

    def identity(self) -> object:
        variant = self.variant
        model = model_identity(str(variant.settings.model))
        options = asdict(Options.of(variant.settings))
        own = variant.settings.vocab_size, variant.settings.template()
        return model, options, *own, variant.stem, variant.source_spec

    def outputs_intact(self, result: Json) -> bool:
        return super().outputs_intact(result) and not self.former_template(result["files"])

    def run(self, threads: int) -> Json:
        settings = self.variant.settings
        with partial_folder(self.build.private) as folder:
            files = tokenizers.export(str(settings.model), folder, Options.of(settings), True)
            if (template := settings.template()) is not None:
                saved = write_bytes(folder / folders.CHAT_TEMPLATE, template.encode())
                files = list(dict.fromkeys([*files, saved]))
            return self.keep(files, {})


@dataclass(frozen=True)
class Kept:
    model: str
    """The model's name in the data folder."""
    sha256: str
    bos_id: int
    transform: str | None = None
    others: dict[str, str] = field(default_factory=dict)
    """The hash of each other file in the model's folder, by name."""


class KeepModel(Step[Kept]):
    """Keeps a private copy of a model that jobs only read, so that they need no network.

    It is named by its setting: `docs_tokenizer`, or `extend` and then the variant.
    """

    rule = "keep_model"

    def __init__(self, build: Build, setting: str, *variant: str) -> None:
        super().__init__(build, setting, *variant)
        settings = build.variant(*variant).settings if variant else build.settings
        self._model = str(getattr(settings, setting))

    def identity(self) -> object:
        return model_identity(self._model)

    def run(self, threads: int) -> Kept:
        folder = self.build.private / "models" / self.name / self.key
        shutil.rmtree(folder, ignore_errors=True)
        model = tokenizers.export(self._model, folder, with_settings=True)[0]
        delimiter = tokenizers.load_tokenizer(model).bos_id
        name = self.build.ledger.name(model)
        others = {path.name: sha256_file(path) for path in folder.iterdir() if path != model}
        return Kept(name, sha256_file(model), delimiter, transforms.saved(model), others)

    def outputs_intact(self, result: Kept) -> bool:
        path = self.build.root / result.model
        hashes = {path: result.sha256} | {path.with_name(n): h for n, h in result.others.items()}
        return all(each.exists() and sha256_file(each) == hashes[each] for each in hashes)

    @property
    def model(self) -> Work:
        return self

    @property
    def reading_identity(self) -> list[object]:
        return [self.result.sha256, self.result.bos_id, *filter(None, [self.result.transform])]

    @cached_property
    def saved(self) -> SavedTokenizer:
        options = {"text_transform": self.result.transform or IDENTITY}
        return SavedTokenizer(self.build.root / self.result.model, options)
