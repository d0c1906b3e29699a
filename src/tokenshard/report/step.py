"""The step that writes report.html."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from tokenshard import console, manifest
from tokenshard.documents import Documents
from tokenshard.engine import storage
from tokenshard.engine.steps import Build, Step
from tokenshard.engine.tasks import Reservation, Work
from tokenshard.errors import InputError
from tokenshard.files import fingerprint, inside, partial, sha256_file
from tokenshard.sources.chunks import Chunk, documents_of

if TYPE_CHECKING:
    from tokenshard.manifest.listing import Listing
    from tokenshard.manifest.model import ShardSetEntry

NAME = "report.html"
_OUR_MARK = b'<meta name="generator" content="tokenshard">'

Names = tuple[str, ...]
"""A target, as the names in its path within the data folder."""


def built_first(build: Build, asked: list[Names]) -> list[Names]:
    """Return the targets that must be built before the report.

    If there is anything else to describe, the report starts neither a download of the corpus nor a
    dataset of the default variant that nobody asked for.
    """
    settings = build.settings
    variants: list[Names] = [("datasets", f"{settings.corpus}_{v}") for v in settings.variants]
    wanted: list[Names] = []
    if settings.docs is not None or settings.shards_from == "published":
        named = "variants" in settings.model_fields_set
        wanted = [names for names in variants if named or build.root.joinpath(*names).exists()]
    if wanted or asked or (build.root / manifest.NAME).exists():
        return [*wanted, *asked]
    return [("blends", name) for name in settings.blends] or variants


class Report(Step[None]):
    """Describes whatever the manifest lists once the steps before it are done."""

    rule = "write_report"

    def __init__(self, build: Build, name: str) -> None:
        super().__init__(build, name)
        self.path = build.root / NAME
        self.plots = build.private / "plots"
        """A copy of each plot, for `snakemake --report`."""
        self.comes_after: Callable[[], list[Work]] = list
        """Returns the work to wait for. The workflow sets this, since it knows the targets."""

    def identity(self) -> object:
        return None  # The manifest may not be written yet, so it is compared afterwards.

    def inputs(self) -> list[Work]:
        return self.comes_after()

    def guard(self) -> None:
        ledger = self.build.ledger
        if not ledger.replaceable(self.path) and not self._came_without_records():
            raise ledger.refusal([self.path])

    def outputs_intact(self, result: None) -> bool:
        settled = all(work.done for work in self.inputs())
        return settled and self.build.ledger.untouched(self.path, self._subject())

    def resources(self) -> Reservation:
        return Reservation(1800)

    def run(self, threads: int) -> None:
        from tokenshard.manifest.listing import Listing
        from tokenshard.report import facts, page, plots

        ledger, listing = self.build.ledger, Listing.read(self.build.root)
        records = self.build.private / "steps"
        found = facts.measure(listing, lambda entry: self._validation(listing, entry), records)
        drawn = plots.draw(found)
        shutil.rmtree(self.plots, ignore_errors=True)
        self.plots.mkdir(parents=True)
        for name, svg in drawn.items():
            (self.plots / f"{name}.svg").write_text(svg, encoding="utf-8")
        if self._came_without_records():
            ledger.note(self.path, "", "built", sha256_file(self.path))
        with partial(self.path) as temporary:
            temporary.write_text(page.render(found, drawn), "utf-8", "backslashreplace")
            ledger.install(temporary, self.path, self._subject())
        console.conclude(f"Wrote {self.path}.")

    def _came_without_records(self) -> bool:
        """Return whether the report is one that tokenshard wrote, but is missing from the ledger.

        That happens when a data folder is copied without .build/.
        """
        if self.build.ledger.written(self.path) or not self.path.is_file():
            return False
        with self.path.open("rb") as file:
            return _OUR_MARK in file.read(1024)

    def _subject(self) -> str:
        """Return the report's build key, which covers the manifest and the available documents."""
        root, settings = self.build.root, self.build.settings
        listed = (root / manifest.NAME).is_file() and sha256_file(root / manifest.NAME)
        at_hand = sorted(path.name for path in root.glob("*.jsonl"))
        return fingerprint(listed, at_hand, settings.docs is None, sorted(settings.blends))

    def _validation(
        self, listing: "Listing", entry: "ShardSetEntry"
    ) -> dict[str, Documents] | None:
        """Return the entry's validation documents by source.

        Return None if they are not available, or do not encode to the listed number of tokens.
        """
        from tokenshard.verification.texts import reading_for

        path = inside(self.build.private / "validation", f"{entry.path}.json", manifest.NAME)
        try:
            if laid_out := storage.load(path, dict[str, list[Chunk]]):
                text = {name: documents_of(chunks) for name, chunks in laid_out.items()}
            else:
                docs = Documents.whole(filter(None, [listing.documents()]), reading_for(listing))
                name = Path(entry.name).name.rpartition("_")[0] or entry.name
                text = {name: docs.head(entry.streams[0].docs or 0)}
            if entry.operations:  # The layout has this text, which alone gives other tokens.
                return text if laid_out and all(any(t.rows()) for t in text.values()) else None
            tokenizer = listing.load(entry)
            batches = (batch for each in text.values() for batch in each.batches())
            tokens = sum(len(tokenizer.encode_batch(batch).ids) for batch in batches)
        except (InputError, OSError):
            return None
        return text if tokens == entry.streams[0].tokens else None


def report_target(build: Build, *within: str) -> Report:
    if within:
        raise InputError(f"{build.root / NAME} is one file.\nAsk for it by that name.")
    step = build.get(Report, "report")
    step.guard()
    return step
