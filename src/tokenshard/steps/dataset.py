"""A dataset: the corpus, encoded with one variant's tokenizer."""

from collections.abc import Callable
from contextlib import suppress

from tokenshard import console
from tokenshard.advice import command
from tokenshard.engine.steps import Build
from tokenshard.engine.storage import Json
from tokenshard.engine.tasks import Request, Work
from tokenshard.errors import InputError
from tokenshard.formats import DEFAULT_FORMAT
from tokenshard.layout import folders
from tokenshard.manifest import writing
from tokenshard.recipes.corpus import cap
from tokenshard.recipes.recipe import Recipe
from tokenshard.recipes.source import Entry
from tokenshard.sources import sidecar
from tokenshard.steps import describing
from tokenshard.steps.corpus import Corpus
from tokenshard.steps.models import TokenizerStep
from tokenshard.steps.shard_set import ShardSet
from tokenshard.steps.training import TrainTokenizer, tokenizer_step


def variant_of(build: Build, name: str) -> str:
    """Return the variant of the dataset whose folder is called `name`."""
    corpus = build.settings.corpus
    if not name.startswith(f"{corpus}_"):
        raise InputError(
            f"{build.root / 'datasets' / name}: datasets here are named {corpus}_<variant>.\n"
            f"Ask for one such as {corpus}_sp1024, or change `corpus` in the config."
        )
    return name.removeprefix(f"{corpus}_")


class Dataset(ShardSet):
    section, shared_spool = "datasets", None

    def __init__(self, build: Build, name: str) -> None:
        super().__init__(build, name, build.settings)
        self.corpus, self._settings = build.get(Corpus), build.settings
        self._tokenizer = tokenizer_step(build, variant_of(build, name))

    @property
    def recipe(self) -> Recipe:
        return self.corpus.recipe

    @property
    def tokenizer(self) -> TokenizerStep:
        return self._tokenizer

    def inputs(self) -> list[Work]:
        return [self.corpus.checksum, *self.corpus.listing]

    def defer_scans_to(self, first_pass: Callable[[], list[Work]]) -> bool:
        """A stated hash or count is checked before any work, and training needs the scans."""
        corpus = self.corpus
        if corpus.is_remote or corpus.decoder or isinstance(self.tokenizer, TrainTokenizer):
            return False
        if corpus.download or self._settings.docs_sha256 or any(corpus.sidecars):
            return False
        if corpus.checksum.first_pass or corpus.checksum.done or not self.unread_files():
            return False
        corpus.checksum.first_pass = first_pass
        return True

    def state(self, entry: Entry) -> str | None:
        return self.corpus.state(entry)

    @property
    def has_sidecars(self) -> bool:
        """Whether byte sidecars are written, which is only for CaseOps tokenizers.

        Other trainers do not know to skip these files when they look for validation shards.
        """
        by_pieces = self.tokenizer.result["kind"].startswith("sentencepiece")
        return bool(self.tokenizer.transform and by_pieces and self.format is DEFAULT_FORMAT)

    def guard(self, advice: str = "") -> None:
        settings = self._settings
        if settings.docs is None and command() == "run":
            advice = "To keep published shards, add --config shards_from=published."
        folders.require_few_enough(-(-cap(settings)[1] // settings.shard_size), settings.shard_size)
        self.corpus.guard(folders.trainer_files(self.folder))
        super().guard(advice)
        with suppress(Request):  # The scans are gone, so the step that plans will check this.
            self._spare_other_corpora()

    def check(self) -> None:
        super().check()
        settings, corpus = self._settings, self.corpus
        seeds = [each.seed for each in settings.blends.values() if each.shuffle != "none"]
        is_idle = self.recipe.order.shuffle == "none" and not self.uses_seed
        if is_idle and settings.seed not in (0, *seeds):
            raise InputError(
                f"`seed` has no effect on {self.name}, whose documents keep their order.\n"
                "Set shuffle to window, file or full, or remove the seed."
            )
        stated = sidecar.count_in(corpus.sidecar, "docs_val", "num_val_docs") or 0
        if settings.num_val_docs is not None and settings.num_val_docs < stated:
            console.warn(
                f"num_val_docs is {settings.num_val_docs:,}, but the sidecar holds out "
                f"{stated:,}: validation text will be trained on."
            )
        if self.build.in_job:
            self._spare_other_corpora()

    def _spare_other_corpora(self) -> None:
        """If the folder has datasets of another `corpus`, compare the documents before all else."""
        prefix = f"{self._settings.corpus}_"
        if not all(path.name.startswith(prefix) for path in self.folder.parent.glob("[!.]*")):
            self.corpus.checksum.wait()
            writing.spare_other_corpora(self.build, describing.corpus_meta(self.corpus, ()))

    def provenance(self) -> object:
        corpus, settings = self.corpus, self._settings
        origin = settings.docs is None and (settings.repo_id, settings.remote_root)
        return corpus.sidecar, corpus.commit, origin, describing.dataset_settings(settings)

    def describe(self, summary: Json, contents: Json) -> describing.Described:
        path = self.build.ledger.name(self.folder)
        own = describing.Folder(path, self.format, self.tokenizer.result, self.added)
        return describing.dataset(self.corpus, own, self.has_sidecars, summary, contents)
