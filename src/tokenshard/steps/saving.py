"""Writing the files that let transformers and tiktoken load a trained tokenizer's folder."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from tokenshard import console
from tokenshard.engine.copies import KeptCopy
from tokenshard.engine.steps import Build, Step
from tokenshard.engine.tasks import Task, Work
from tokenshard.files import partial_folder, sha256_file, write_bytes
from tokenshard.steps.training import TrainTokenizer, tokenizer_step
from tokenshard.tokenizers import engines, folders, identify, saving
from tokenshard.tokenizers.bytelevel.model_files import for_tiktoken


@dataclass(frozen=True)
class Saved:
    files: dict[str, str]
    """The hash of each file, by its name in the data folder."""


class SaveTokenizer(Step[Saved]):
    """Adds to tokenizers/<variant>/ what those libraries need and training does not write.

    No shard depends on these files, and the manifest does not list them. So a data folder gains
    them without any other change, and a user may edit them.
    """

    rule = "save_tokenizer"

    def __init__(self, build: Build, variant: str) -> None:
        super().__init__(build, variant)
        self._trained = tokenizer_step(build, variant)

    @classmethod
    def of(cls, build: Build, variant: str) -> "list[SaveTokenizer]":
        """Return the variant's step, if the variant is trained here."""
        is_trained = isinstance(tokenizer_step(build, variant), TrainTokenizer)
        return [build.get(cls, variant)] if is_trained else []

    def identity(self) -> object:
        template = self._trained.variant.settings.template()
        return self._trained.content, self._trained.result["files"], template

    def inputs(self) -> list[Work]:
        return [self._trained.model]

    @property
    def tasks(self) -> list[Task]:
        """Tasks that let each file be a target by its path. This step has already written them."""
        ledger = self.build.ledger
        paths = (ledger.root / name for name in self.result.files)
        return [Task.of_files(ledger, KeptCopy.rule, [path], [self]) for path in paths]

    def outputs_intact(self, result: Saved) -> bool:
        ledger = self.build.ledger
        for name, sha256 in result.files.items():
            record = ledger.current(ledger.root / name)
            if not (ledger.root / name).exists() or (record and record.sha256 != sha256):
                return False
        return not self._trained.former_template(result.files | self._trained.result["files"])

    def run(self, threads: int) -> Saved:
        ledger, folder, hashes = self.build.ledger, self._trained.folder, {}
        with partial_folder(self.build.private) as staging:
            for file in (written := self._write(staging)):
                path = folder / file.name
                copy = KeptCopy(ledger.name(path), sha256_file(file))
                if copy.name in self._trained.result["files"]:
                    continue
                if not ledger.replaceable(path) and not ledger.adopt(
                    path, copy.sha256, copy.sha256
                ):
                    console.warn(
                        f"{path} is not as tokenshard wrote it, so it is kept. To have it "
                        f"describe {self.name} as it is now, delete that file and run again."
                    )
                else:
                    copy.keep(ledger, file)
                    copy.run(ledger, threads)
                hashes[copy.name] = copy.sha256
            console.conclude(f"{folder}: {engines.summary(self._trained.saved.loaded, written)}")
        if former := self._trained.former_template(hashes | self._trained.result["files"]):
            ledger.remove(former)
        return Saved(hashes)

    def _write(self, staging: Path) -> list[Path]:
        saved = self._trained.saved
        tokenizer, name = saved.loaded, identify(saved.model)[0].usual_name
        model = Path(shutil.copyfile(saved.model, staging / name))
        written = [model, *tokenizer.origin.options.save(model)]
        written += for_tiktoken.write(tokenizer, staging, self._trained.folder)
        if (template := self._trained.variant.settings.template()) is not None:
            written.append(write_bytes(staging / folders.CHAT_TEMPLATE, template.encode()))
        return written + saving.write_for_transformers(tokenizer, model, self._trained.folder)
